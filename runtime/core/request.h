/* The life of a request, whether prepared or run at once. */
#pragma once

#include "core/comm.h"

#define reject(call, format, ...)                                                                  \
    fail(GCOLL_ERR_ARGUMENT, "gcoll_%s: " format, collective_name((call)->collective), __VA_ARGS__)

/* Takes the lock. The call must have been checked. Runs it now if `prepared` is NULL. */
int request_submit(struct gcoll_comm *comm, const struct call *call, gcoll_request **prepared);

/* Frees a prepared request that is not running. */
void request_dispose(struct gcoll_request *request);

/* Frees the requests that the communicator keeps for reuse. */
void requests_forget(struct gcoll_comm *comm);
