/* The rank's socket to its node's agent, once the rank has attached. The rank asks for links (TCP
 * sockets to other ranks) and reports failed communicators. rank.c takes in what the agent sends.
 *
 * A program may close every descriptor and then open files under the same numbers. The socket shows
 * that: once it has been closed, the library stops using all its descriptors. */
#pragma once

#include "core/context.h"
#include "util/ranges.h"

/* Sends the message, with a descriptor unless `fd` is -1. */
void agent_client_tell(struct context *context, struct message *message, int fd);

/* Has the agents tell the communicator's other ranks that the communicator has failed.
 * `members` includes the world ranks of all. */
void agent_client_report(struct context *context, uint64_t comm, struct range members, int code,
                         const char *cause);

/* The agent no longer answers, so every communicator fails. */
void agent_client_lose(struct context *context);

/* Remembers which file the socket is. */
void agent_client_note(struct context *context);

/* Whether the socket is still that file. Makes only a system call, so that a forked child may
 * ask. */
bool agent_client_is_open(const struct context *context);

/* The same, but if the socket has been closed, every communicator fails. */
bool agent_client_check(struct context *context);
