/* The liveness check: fails the requests that can never end, because a rank has died, exited or
 * become unreachable, the ranks disagree, or the collective timeout has passed. The check runs
 * when a waiter has nothing else to do, and at most every 10 ms in gcoll_test(). So whatever a rank
 * sent before it ended has been received, and the data path pays nothing. */
#pragma once

#include "core/context.h"

/* Returns in how many milliseconds to look again, or -1. */
int audit_run(struct context *context);
