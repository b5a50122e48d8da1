/* The progress loop, which polls the transports and runs the executors that become ready.
 *
 * Requests advance inside the program's calls, or in the optional progress thread. A waiter with
 * nothing to do spins briefly (unless the CPUs are oversubscribed), then yields, then sleeps in
 * epoll until a doorbell, the network or the agent wakes it. Before sleeping, it checks for
 * requests that can never end: see fault/audit.h. */
#pragma once

#include "core/request.h"

/* Returns 0 or an errno. A context has at most one. */
int progress_thread_start(struct context *context);

/* Returns once one of the requests has failed or all have ended. There must be at least one. May
 * release the lock meanwhile. */
void progress_wait(struct gcoll_request *const *requests, int count);

/* Returns once the request has ended or the time is up. May release the lock meanwhile. */
void progress_wait_for(struct gcoll_request *request, int timeout_ms);

/* Waits until a callback is due, and gives it to the caller. May release the lock meanwhile. */
struct callback *progress_next_callback(struct context *context);

/* Returns once `is_over` says so, which is asked after every poll and every sleep. May release the
 * lock meanwhile. */
void progress_wait_until(struct context *context, bool (*is_over)(void *argument), void *argument);

/* Does what can be done without waiting, and now and then looks for failures. Stops early once
 * `request` has ended, unless that is NULL. */
void progress_test(struct context *context, const struct gcoll_request *request);

/* The caller goes back to the program, and leaves the running requests to other threads. */
void progress_hand_over(struct context *context);

/* Cancels the requests of newly failed communicators. True if any request may have ended. */
bool progress_settle(struct context *context);

/* See struct transport_host. */
bool progress_poll_watchers(struct context *context);
