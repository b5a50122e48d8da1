/* Completion callbacks. A request's callback falls due when its run ends. It waits in the context's
 * queue, apart from the request, until gcoll_callback_next() hands it to the binding. */
#pragma once

#include "core/request.h"

struct callback {
    void *value; /* the binding's */
    STAILQ_ENTRY(callback) others;
};

static inline void callback_fall_due(struct gcoll_request *request)
{
    struct callbacks *callbacks = &request->context->callbacks;

    STAILQ_INSERT_TAIL(&callbacks->due, request->callback, others);
    request->callback = NULL;
    callbacks->pending--;
    pthread_cond_signal(&callbacks->wanted);
}
