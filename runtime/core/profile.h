/* Records this rank's calls and waits on its profile page (proto/profile.h). Without a profile
 * there is no page, and each of the inline functions costs one test. */
#pragma once

#include "core/request.h"

void profile_record_start(struct gcoll_request *request);
void profile_record_end(const struct gcoll_request *request);
void profile_record_waiter(struct context *context, int change);

static inline void profile_start(struct gcoll_request *request)
{
    if (__builtin_expect(request->context->profile.page != NULL, 0))
        profile_record_start(request);
}

/* After the request's result is set. */
static inline void profile_end(const struct gcoll_request *request)
{
    if (__builtin_expect(request->recorded.began_ns != 0, 0))
        profile_record_end(request);
}

/* The rank waits while any thread is between these two. A blocking call on host buffers counts as
 * a wait from its start to its end, without them. */
static inline void profile_wait_begin(struct context *context)
{
    if (context->profile.page)
        profile_record_waiter(context, 1);
}

static inline void profile_wait_end(struct context *context)
{
    if (context->profile.page)
        profile_record_waiter(context, -1);
}
