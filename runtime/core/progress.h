/* The progress loop, which polls the transports and runs the executors that become ready.
 *
 * Requests advance inside the program's calls, or in the optional progress thread. A waiter with
 * nothing to do spins briefly (unless the CPUs are oversubscribed), then yields, then sleeps in
 * epoll until a doorbell, the network or the agent wakes it. Before sleeping, it checks for
 * requests that can never end: see failure_audit(). */
#pragma once

#include "core/executor.h"

/* Starts the progress thread if the step asked for one. */
int progress_setup(void);

/* Returns once one of the requests has failed or all have ended. May release the lock meanwhile. */
void progress_wait(struct gcoll_request *const *requests, int count);

/* Does what can be done without waiting. */
void progress_test(const struct gcoll_request *request);

/* The caller goes back to the program, and leaves the running requests to other threads. */
void progress_hand_over(void);

/* Wakes the ranks of this node that share the doorbell. */
void progress_ring(int doorbell);

/* The number of threads asleep in the progress loop. */
extern int progress_sleepers;
void progress_wake(void);

/* A request has ended, so other threads should look again. */
static inline void progress_announce(void)
{
    if (progress_sleepers)
        progress_wake();
}
