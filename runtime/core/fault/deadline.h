/* GCOLL_COLLECTIVE_TIMEOUT. A rank knows only whom it waits for directly, so when the time is up it
 * has the agents take a census of the communicator, and fails once their answers can be in. */
#pragma once

#include "core/executor.h"

/* For a collective that waits. Returns in how many milliseconds to look again, or -1. */
int64_t deadline_check(struct gcoll_request *request, int awaited, int64_t now_ms);
