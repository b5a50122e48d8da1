/* gcoll_alloc() and gcoll_free(). */
#include <errno.h>

#include "api/attach.h"
#include "core/rank.h"
#include "core/request.h"

static int allocation_fail(const struct heap *heap, size_t bytes)
{
    if (errno != ENOMEM)
        return fail_in_system("map memory for gcoll_alloc");
    return fail(GCOLL_ERR_SYSTEM,
                "gcoll_alloc: no room for %zu bytes, of at most %zu in all; free some, or raise "
                "`ulimit -v` and `ulimit -f`",
                bytes, (size_t)heap->bytes);
}

int gcoll_alloc(size_t bytes, void **memory)
{
    struct context *context = process_context();

    if (!memory)
        return fail_for_null("gcoll_alloc", "the place for the result");
    context_lock(context);
    int result = process_join();

    if (result == GCOLL_OK && !heap_allocate(&context->heap, bytes, memory))
        result = allocation_fail(&context->heap, bytes);
    context_unlock(context);
    return result;
}

/* An offset may lead out of the allocation that the buffer starts in. */
static bool buffer_uses(const struct gcoll_request *request, const void *buffer,
                        struct blocks blocks, const struct allocation *allocation)
{
    const struct heap *heap = &request->context->heap;

    for (int rank = 0; blocks.counts && rank < request->comm->size; rank++) {
        size_t offset = blocks.offsets[rank] * request->shape.element_bytes;

        if (blocks.counts[rank] && heap_find(heap, (const char *)buffer + offset) == allocation)
            return true;
    }
    return heap_find(heap, buffer) == allocation;
}

static bool request_uses(const struct gcoll_request *request, const struct allocation *allocation)
{
    return buffer_uses(request, request->call.in, request->shape.in, allocation) ||
           buffer_uses(request, request->call.out, request->shape.out, allocation);
}

/* A request that is running, or has ended and not yet been waited for. */
static const struct gcoll_request *user_of(const struct context *context,
                                           const struct allocation *allocation)
{
    const struct gcoll_request *request;
    const struct gcoll_comm *comm;

    LIST_FOREACH (request, &context->running, others)
        if (request_uses(request, allocation))
            return request;
    LIST_FOREACH (comm, &context->comms.all, others)
        LIST_FOREACH (request, &comm->prepared, other_prepared)
            if (request->active && request_uses(request, allocation))
                return request;
    return NULL;
}

static int allocation_free(struct context *context, void *memory)
{
    struct allocation *allocation = heap_find(&context->heap, memory);

    if (!allocation || allocation->start != memory)
        return fail(GCOLL_ERR_ARGUMENT,
                    "gcoll_free: %p is not what gcoll_alloc gave, or has been freed already; pass "
                    "each result of gcoll_alloc once",
                    memory);
    const struct gcoll_request *user = user_of(context, allocation);

    if (user)
        return fail(GCOLL_ERR_STATE,
                    "gcoll_free: an active %s on '%s' uses this memory; wait for it first",
                    collective_name(user->call.collective), user->comm->name);
    heap_free(&context->heap, allocation);
    return GCOLL_OK;
}

int gcoll_free(void *memory)
{
    struct context *context = process_context();

    if (!memory)
        return GCOLL_OK;
    context_lock(context);
    /* A child's pages are its parent's. */
    int result = context->forked ? rank_check(context) : allocation_free(context, memory);

    context_unlock(context);
    return result;
}
