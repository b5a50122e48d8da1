/* Finding the local ranks that hold a collective up. The agent reads their status pages in
 * shared memory and needs no help from them, so this works also when they are stopped. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/event.h"

/* Answers a straggler query: announces the local ranks that hold the collective up. */
void stragglers_answer(const struct event *query);

/* Sends `gcoll status` a snapshot of the node's tasks, and closes the client. */
void stragglers_send_snapshot(struct client *client);
