/* The calls on requests that only bindings need: a timed wait, completion callbacks, a timeout that
 * names the absent ranks, a probe, and progress beside another library. */
#include <stdlib.h>
#include <string.h>

#include "api/attach.h"
#include "core/callback.h"
#include "core/progress.h"
#include "core/rank.h"
#include "core/submit.h"
#include "gcoll_bindings.h"

/* Of the latest run. Several threads may wait for it, and each must learn of a failure. */
static int outcome_of(struct gcoll_request *request)
{
    if (request->running)
        return 0;
    if (request->active)
        request_collect(request);
    return request->result < 0 ? failure_report(request->comm, request->call.collective) : 1;
}

int gcoll_wait_for(gcoll_request *request, int timeout_ms)
{
    if (!request)
        return fail_for_null("gcoll_wait_for", "a request");
    struct context *context = request->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK) {
        if (request->running && timeout_ms > 0)
            progress_wait_for(request, timeout_ms);
        request->tested = true;
        progress_test(context, request);
        result = outcome_of(request);
    }
    context_unlock(context);
    return result;
}

int gcoll_request_notify(gcoll_request *request, void *callback)
{
    if (!request)
        return fail_for_null("gcoll_request_notify", "a request");
    struct context *context = request->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK && request->callback)
        result = fail(GCOLL_ERR_STATE,
                      "gcoll_request_notify: this %s on '%s' has a callback; give one for each run",
                      collective_name(request->call.collective), request->comm->name);
    if (result == GCOLL_OK && !(request->callback = malloc(sizeof(struct callback))))
        result = fail_for_memory();
    if (result == GCOLL_OK) {
        *request->callback = (struct callback){ .value = callback };
        context->callbacks.pending++;
        if (!request->running)
            callback_fall_due(request);
        progress_hand_over(context);
    }
    context_unlock(context);
    return result;
}

int gcoll_callback_next(void **callback)
{
    struct context *context = process_context();

    if (!callback)
        return fail_for_null("gcoll_callback_next", "the place for the result");
    context_lock(context);
    int result = process_join();
    struct callback *due = result == GCOLL_OK ? progress_next_callback(context) : NULL;

    context_unlock(context);
    *callback = due ? due->value : NULL;
    free(due);
    return result;
}

int gcoll_request_time_out(gcoll_request *request, int timeout_ms)
{
    if (!request)
        return fail_for_null("gcoll_request_time_out", "a request");
    if (timeout_ms <= 0)
        return fail(GCOLL_ERR_ARGUMENT,
                    "gcoll_request_time_out: the timeout is %d ms; give 1 or more", timeout_ms);
    context_lock(request->context);
    int result = rank_check(request->context);

    if (result == GCOLL_OK && request->running) {
        request->missed_ms = timeout_ms;
        context_wake(request->context);
    }
    context_unlock(request->context);
    return result;
}

int gcoll_request_is_queued(const gcoll_request *request)
{
    return request ? request->holds_stream : fail_for_null("gcoll_request_is_queued", "a request");
}

int gcoll_probe(gcoll_comm *comm, int tag, int *source, gcoll_request **request)
{
    if (!source || !request)
        return fail_for_null("gcoll_probe", "the place for the result");
    int result = gcoll_recv(comm, NULL, 0, GCOLL_UINT8, GCOLL_RANK_NONE, tag, request);

    if (result == GCOLL_OK)
        (*request)->probe.source = source;
    return result;
}

int gcoll_comm_set_poll(gcoll_comm *comm, void (*poll)(void))
{
    if (!comm)
        return fail_for_null("gcoll_comm_set_poll", "the communicator");
    context_lock(comm->context);
    comm->poll = poll;
    context_unlock(comm->context);
    return GCOLL_OK;
}

int gcoll_progress_start(void)
{
    struct context *context = process_context();

    context_lock(context);
    int result = process_join(), cause = result == GCOLL_OK ? progress_thread_start(context) : 0;

    context_unlock(context);
    return cause ? fail(GCOLL_ERR_SYSTEM,
                        "cannot start the progress thread (%s); raise the limit of processes",
                        strerror(cause))
                 : result;
}
