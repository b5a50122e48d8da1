/* The life of a request. A blocking call makes or reuses a request, runs it and waits. A prepared
 * request is made once, and the program then starts and completes it as often as it likes. */
#pragma once

#include "core/device.h"
#include "core/executor.h"
#include "core/fault/failure.h"
#include "core/last_error.h"

#define reject(call, format, ...)                                                                  \
    fail(GCOLL_ERR_ARGUMENT, "gcoll_%s: " format, collective_name((call)->collective), __VA_ARGS__)

/* Takes the lock. The arguments must have been checked. If `prepared` is NULL, runs the call now;
 * otherwise only prepares a request. */
int request_submit(struct gcoll_comm *comm, const struct call *call, gcoll_request **prepared);

__attribute__((always_inline)) static inline void request_start(struct gcoll_request *request)
{
    request->active = true;
    request->comm->active_requests++;
    request_begin(request);
    if (request->call.on_device)
        request->context->device->ops->start(request);
    else
        executors_start(request);
}

/* Completes a request that has ended, and gives its result. */
__attribute__((always_inline)) static inline int request_collect(struct gcoll_request *request)
{
    request->active = false;
    request->comm->active_requests--;
    if (request->result == GCOLL_OK)
        return GCOLL_OK;
    if (request->job)
        request->context->device->ops->clear(request);
    return failure_report(request->comm, request->call.collective);
}

/* Frees a prepared request that is not running. */
void request_dispose(struct gcoll_request *request);

/* Frees the requests that the communicator keeps for reuse. */
void requests_forget(struct gcoll_comm *comm);
