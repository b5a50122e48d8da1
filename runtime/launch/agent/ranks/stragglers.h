/* Finding the local ranks that hold a collective up. The agent reads their status pages in
 * shared memory and needs no help from them, so this works also when they are stopped. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/event.h"

/* Announces the communicator's ranks here that hold the collective up. */
void stragglers_answer(const struct event *query);

/* For `gcoll status`. Closes the client. */
void stragglers_send_snapshot(struct client *client);
