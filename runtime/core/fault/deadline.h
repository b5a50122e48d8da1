/* Enforces GCOLL_COLLECTIVE_TIMEOUT, and a binding's own timeouts. A rank knows only which peers it
 * waits for directly. So when the time is up, it sends the agents a straggler query for the
 * communicator, allows a moment for their answers, and then fails the communicator with the names
 * of the missing ranks. */
#pragma once

#include "core/request.h"

/* For a request that waits. Returns in how many milliseconds to look again, or -1. */
int64_t deadline_check(struct gcoll_request *request, int awaited, int64_t now_ms);
