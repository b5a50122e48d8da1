/* Makes, caches and frees requests, and runs those of blocking calls. */
#include "core/submit.h"

#include <stdlib.h>
#include <string.h>

#include "core/comm_make.h"
#include "core/progress.h"
#include "core/rank.h"

/* From this size on, an output is written past the cache. A core of Intel's writes to the last
 * cache no faster than to memory. */
static size_t streamed_bytes(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_is("intel"))
        return 4 << 20;
#endif
    return 8 << 20;
}

static void request_destroy(struct gcoll_request *request)
{
    if (request) {
        transfers_deregister(request->context, request);
        pool_give(&request->context->pool, request->scratch, request_scratch_bytes(request));
        free(request->block_arrays);
        free(request);
    }
}

void requests_forget(struct gcoll_comm *comm)
{
    for (int i = 0; i < COLLECTIVE_COUNT; i++) {
        request_destroy(comm->recent[i]);
        comm->recent[i] = NULL;
    }
}

/* A collective without elements runs as a barrier, which checks that all ranks agree on the call.
 * Not so an alltoallv, where a rank cannot know that the others have no elements. */
static bool call_is_empty(const struct call *call)
{
    return call->count == 0 && call->collective < COLLECTIVE_ALLTOALLV;
}

static struct shape shape_of(const struct gcoll_comm *comm, const struct call *call)
{
    if (call_is_empty(call))
        return (struct shape){ &comm->layout, COLLECTIVE_BARRIER, .count = 1, .element_bytes = 1 };
    return (struct shape){
        .layout = &comm->layout,
        .collective = call->collective,
        .root = call->root,
        .count = call->count,
        .element_bytes = type_bytes(call->type),
        .in_place = call->in_place,
        .in = call->in_blocks,
        .out = call->out_blocks,
        .on_device = call->on_device,
        .partial_bytes = call_accumulates(call, comm->size) ? partial_bytes(call->type) : 0,
    };
}

static bool call_outgrows_cache(const struct gcoll_comm *comm, const struct call *call)
{
    bool has_blocks = call->collective >= COLLECTIVE_REDUCE_SCATTER &&
                      !collective_is_point_to_point(call->collective);

    return call->count * type_bytes(call->type) >=
           streamed_bytes() / (size_t)(has_blocks ? comm->size : 1);
}

/* Makes every decision that does not depend on the buffers' addresses. Reuses `spare` or frees it.
 */
static struct gcoll_request *request_make(struct gcoll_comm *comm, const struct call *call,
                                          struct gcoll_request *spare)
{
    const struct reduce_kernels *kernels = comm->context->kernels;
    struct shape shape = shape_of(comm, call);
    struct choice choice = choice_make(&shape, &comm->selection);

    if (call->on_device)
        choice = (struct choice){ .algorithm = choice.algorithm, .head_count = choice.head_count };
    struct gcoll_request *request = spare;
    uint8_t shift = __builtin_ctzll(shape.element_bytes);
    int executor_room =
        spare && spare->executor_room >= choice.executors ? spare->executor_room : choice.executors;

    if (!spare || spare->executor_room < executor_room) {
        free(spare);
        if (!(request = malloc(sizeof(*request) + executor_room * sizeof(request->executors[0]))))
            return NULL;
    }
    *request = (struct gcoll_request){
        .comm = comm,
        .context = comm->context,
        .call = *call,
        .shape = shape,
        .choice = choice,
        .signature = call->stands_for ? call_signature(call->stands_for, comm->size, NULL)
                                      : call_signature(call, comm->size, choice.algorithm),
        .reduce = call_is_empty(call) ? kernels->reduce[GCOLL_INT8][GCOLL_BOR]
                                      : kernels->reduce[call->type][call->op],
        .shifts = { shift, shift, __builtin_ctzll(scratch_element_bytes(&shape)) },
        .outgrows_cache = call_outgrows_cache(comm, call),
        /* A lent block would keep the one that takes its place waiting. */
        .lends = !call->in_place || collective_family(call->collective) != COLLECTIVE_ALLTOALL,
        /* The kernel stores through the cache. */
        .lends_to_kernel = shape_suits_kernel(&shape) && !call_outgrows_cache(comm, call),
        .is_short = choice.segments == 1 && !comm->layout.networked &&
                    !comm->context->oversubscribed &&
                    !collective_is_point_to_point(call->collective),
        .executor_room = executor_room,
        .executors = (struct executor *)(request + 1),
    };
    executors_init(request);
    return request;
}

/* Gives the request its buffers and its number. Nothing can reject the call after this. */
static bool request_bind(struct gcoll_request *request, const struct call *call)
{
    bool is_barrier = request->shape.collective == COLLECTIVE_BARRIER;

    if (request->choice.scratch &&
        !(request->scratch = pool_take(&request->context->pool, request_scratch_bytes(request))))
        return false;
    request->call.in = is_barrier ? &request->token : call->in;
    request->call.out = is_barrier ? &request->token : call->out;
    request->starts = 0;
    if (collective_is_point_to_point(call->collective)) {
        request->number = (uint32_t)call->tag;
    } else {
        request->history = request->comm->history.digest;
        request->number = history_add(&request->comm->history, request->signature);
    }
    return true;
}

/* Copies the counts and offsets, because a prepared request outlives the caller's arrays. */
static bool blocks_keep(struct gcoll_request *request)
{
    const size_t **arrays[] = { &request->shape.out.counts, &request->shape.out.offsets,
                                &request->shape.in.counts, &request->shape.in.offsets };
    size_t size = request->comm->size, count = request->shape.in.counts ? 4 : 2;

    if (!request->shape.out.counts)
        return true;
    if (!(request->block_arrays = malloc(count * size * sizeof(size_t))))
        return false;
    for (size_t i = 0; i < count; i++)
        *arrays[i] = memcpy(request->block_arrays + i * size, *arrays[i], size * sizeof(size_t));
    return true;
}

static int request_prepare(struct gcoll_comm *comm, const struct call *call,
                           gcoll_request **prepared)
{
    struct gcoll_request *request = request_make(comm, call, NULL);

    if (!request || !blocks_keep(request) || !request_bind(request, call)) {
        request_destroy(request);
        return fail_for_memory();
    }
    request->is_prepared = true;
    comm->holders++;
    LIST_INSERT_HEAD(&comm->prepared, request, other_prepared);
    *prepared = request;
    return GCOLL_OK;
}

static bool request_fits(const struct gcoll_request *request, const struct call *call)
{
    const struct call *made_for = &request->call;

    return made_for->count == call->count && made_for->type == call->type &&
           made_for->op == call->op && made_for->in_place == call->in_place &&
           !call->out_blocks.counts;
}

/* No choice depends on the root. */
static void request_reroot(struct gcoll_request *request, int root)
{
    request->call.root = request->shape.root = root;
    request->signature.call = call_word(&request->call);
    for (int i = 0; i < request->choice.executors; i++)
        cursor_forget(&request->executors[i].cursor);
}

void request_dispose(struct gcoll_request *request)
{
    LIST_REMOVE(request, other_prepared);
    comm_release(request->comm);
    request_destroy(request);
}

/* Kept out of the code of short host calls. */
__attribute__((cold, noinline)) static int request_run_on_device(struct gcoll_comm *comm,
                                                                 const struct call *call)
{
    struct gcoll_request *request;
    int result = request_prepare(comm, call, &request);

    if (result < 0)
        return result;
    request_start(request);
    if (comm->context->device->ops->detach(request)) {
        comm->active_requests--;
        return GCOLL_OK;
    }
    profile_wait_begin(comm->context);
    progress_wait(&request, 1);
    profile_wait_end(comm->context);
    result = request_collect(request);
    request_dispose(request);
    return result;
}

/* A program tends to repeat its calls, so the last request of each kind is kept. */
static int request_run(struct gcoll_comm *comm, const struct call *call)
{
    struct gcoll_request **kept = &comm->recent[call->collective], *request = *kept;

    *kept = NULL;
    if (!request || !request_fits(request, call))
        request = request_make(comm, call, request);
    else if (request->call.root != call->root)
        request_reroot(request, call->root);
    if (!request || !request_bind(request, call)) {
        request_destroy(request);
        return fail_for_memory();
    }
    request_start(request);
    if (request->running)
        progress_wait(&request, 1);
    int result = request_collect(request);

    transfers_deregister(request->context, request);
    if (request->scratch)
        pool_give(&request->context->pool, request->scratch, request_scratch_bytes(request));
    request->scratch = NULL;
    /* Another thread may have sent or received meanwhile. */
    request_destroy(*kept);
    *kept = request;
    return result;
}

int request_submit(struct gcoll_comm *comm, const struct call *call, gcoll_request **prepared)
{
    struct context *context = comm->context;

    context_lock(context);
    int result = rank_check(context);

    if (result == GCOLL_OK && comm->error)
        result = failure_report(comm, call->collective);
    if (result == GCOLL_OK && !comm->layout_holders)
        result = comm_lay_out(comm);
    if (result == GCOLL_OK)
        result = prepared          ? request_prepare(comm, call, prepared)
                 : call->on_device ? request_run_on_device(comm, call)
                                   : request_run(comm, call);
    context_unlock(context);
    return result;
}
