/* Looking at what this node's ranks are doing, without their help, so also when they are stopped.
 */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/news.h"

/* Announces the communicator's ranks here that hold the collective up. */
void census_answer(const struct news *census);

/* For `gcoll status`. Closes the client. */
void census_send_snapshot(struct client *client);
