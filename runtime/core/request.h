/* The life of a request. A blocking call makes or reuses a request, runs it and waits. A prepared
 * request is made once, and the program then starts and completes it as often as it likes. */
#pragma once

#include "core/comm.h"

#define reject(call, format, ...)                                                                  \
    fail(GCOLL_ERR_ARGUMENT, "gcoll_%s: " format, collective_name((call)->collective), __VA_ARGS__)

/* Takes the lock. The arguments must have been checked. If `prepared` is NULL, runs the call now;
 * otherwise only prepares a request. */
int request_submit(struct gcoll_comm *comm, const struct call *call, gcoll_request **prepared);

/* Frees a prepared request that is not running. */
void request_dispose(struct gcoll_request *request);

/* Frees the requests that the communicator keeps for reuse. */
void requests_forget(struct gcoll_comm *comm);
