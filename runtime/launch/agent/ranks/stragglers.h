/* Finding the local ranks that hold a collective up. The agent reads their status pages in
 * shared memory and needs no help from them, so this works also when they are stopped. */
#pragma once

#include "launch/agent/ranks/program.h"

/* Answers a straggler query: publishes the local ranks that hold the collective up. */
void stragglers_answer(const struct programs *programs, const struct event *query);

/* Sends `gcoll status` a snapshot of the node's ranks, and closes the client. */
void stragglers_send_snapshot(const struct programs *programs, struct client *client);
