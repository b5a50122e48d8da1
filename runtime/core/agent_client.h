/* The rank's connection to its agent, once the rank is claimed: links and bad news. */
#pragma once

#include "proto/message.h"
#include "transport/transport.h"

extern struct watcher agent_client_watcher;

void agent_client_tell(struct message *message);
void agent_client_want_link(int rank, int rail);

/* Gives the agent a copy of the descriptor of proto/journal.h. */
void agent_client_entrust(int journal_fd);

/* Tells the communicator's other ranks. */
void agent_client_report(uint64_t comm, int code, const char *cause);
