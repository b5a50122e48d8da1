/* The public calls that start, complete and free prepared requests. */
#include "core/progress.h"
#include "core/rank.h"
#include "core/submit.h"

/* Marks the requests active one by one, so that a request that is listed twice is caught too. */
static inline int list_reserve(gcoll_request *const *requests, int n)
{
    int result = GCOLL_OK, marked;

    for (marked = 0; marked < n; marked++) {
        struct gcoll_request *request = requests[marked];

        if (request->active)
            result = fail(GCOLL_ERR_STATE,
                          "gcoll_start: this %s on '%s' is already active; wait for it first",
                          collective_name(request->call.collective), request->comm->name);
        else if (request->comm->error)
            result = failure_report(request->comm, request->call.collective);
        else if (request->call.on_device &&
                 request->context->device->ops->is_captured(request->comm))
            result = fail(GCOLL_ERR_STATE,
                          "gcoll_start: the stream of '%s' is being captured, and a graph cannot "
                          "hold a request; make the call with NULL for the request",
                          request->comm->name);
        if (result < 0)
            break;
        request->active = true;
    }
    while (result < 0 && marked-- > 0)
        requests[marked]->active = false;
    return result;
}

__attribute__((always_inline)) static inline int list_start(gcoll_request *const *requests, int n)
{
    int result = list_reserve(requests, n);

    for (int i = 0; i < n && result == GCOLL_OK; i++)
        request_start(requests[i]);
    progress_hand_over(requests[0]->context);
    return result;
}

__attribute__((always_inline)) static inline int list_wait(gcoll_request *const *requests, int n)
{
    int result = GCOLL_OK;

    profile_wait_begin(requests[0]->context);
    progress_wait(requests, n);
    profile_wait_end(requests[0]->context);
    /* Backwards, so that the first failure is the one reported. */
    for (int i = n - 1; i >= 0; i--)
        if (requests[i]->active && !requests[i]->running && request_collect(requests[i]) < 0)
            result = requests[i]->result;
    return result;
}

/* Checks the list, and starts it or waits for it under the lock. */
__attribute__((always_inline)) static inline int list_submit(const char *function, bool starts,
                                                             gcoll_request *const *requests, int n)
{
    if (n < 0)
        return fail(GCOLL_ERR_ARGUMENT, "%s: the number of requests is %d; give 0 or more",
                    function, n);
    for (int i = 0; i < n; i++)
        if (!requests || !requests[i])
            return fail_for_null(function, "a request");
    if (n == 0)
        return GCOLL_OK;
    struct context *context = requests[0]->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK)
        result = starts ? list_start(requests, n) : list_wait(requests, n);
    context_unlock(context);
    return result;
}

int gcoll_start(gcoll_request *request)
{
    return list_submit("gcoll_start", true, &request, 1);
}

int gcoll_start_all(gcoll_request *const *requests, int n)
{
    return list_submit("gcoll_start_all", true, requests, n);
}

int gcoll_wait(gcoll_request *request)
{
    return list_submit("gcoll_wait", false, &request, 1);
}

int gcoll_wait_all(gcoll_request *const *requests, int n)
{
    return list_submit("gcoll_wait_all", false, requests, n);
}

int gcoll_test(gcoll_request *request, int *done)
{
    if (!done)
        return fail_for_null("gcoll_test", "the place for the result");
    if (!request)
        return fail_for_null("gcoll_test", "a request");
    struct context *context = request->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK) {
        request->tested = true;
        profile_wait_begin(context);
        progress_test(context, request);
        profile_wait_end(context);
        *done = !request->running;
        if (*done && request->active)
            result = request_collect(request);
    }
    context_unlock(context);
    return result;
}

int gcoll_request_free(gcoll_request *request)
{
    int result = GCOLL_OK;

    if (!request)
        return GCOLL_OK;
    struct context *context = request->context;

    context_lock(context);
    if (request->active) {
        result = fail(GCOLL_ERR_STATE,
                      "gcoll_request_free: this %s on '%s' is active; wait for it first",
                      collective_name(request->call.collective), request->comm->name);
    } else {
        request_dispose(request);
    }
    context_unlock(context);
    return result;
}
