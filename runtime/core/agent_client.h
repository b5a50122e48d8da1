/* The rank's connection to its node's agent, once the rank has attached. The rank asks for links
 * (TCP sockets to other ranks) and reports failed communicators. The agent sends the links, and the
 * faults of ranks, nodes and communicators. */
#pragma once

#include "proto/message.h"
#include "transport/transport.h"

extern struct watcher agent_client_watcher;

void agent_client_tell(struct message *message);
void agent_client_want_link(int rank, int rail);

/* Gives the agent a copy of the journal's descriptor: see proto/journal.h. */
void agent_client_entrust(int journal_fd);

/* Has the agents tell the communicator's other ranks that the communicator has failed. */
void agent_client_report(uint64_t comm, int code, const char *cause);
