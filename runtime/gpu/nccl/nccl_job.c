/* Queues a collective on NCCL, as a GPU job or into a graph that is being captured. */
#include "gpu/nccl/nccl_job.h"

#include "core/fault/failure.h"
#include "core/last_error.h"
#include "core/progress.h"
#include "gpu/nccl/nccl_schedule.h"
#include "gpu/thread.h"

enum {
    PARTIAL_SCRATCH_BYTES = 128 << 20
};

struct nccl_job {
    struct gpu_job job;
    struct gpu_handle *end;
};

static bool call_is_native(const struct call *call)
{
    if (collective_reduces(call->collective))
        return nccl_op(call->type, call->op) >= 0;
    return call->collective == COLLECTIVE_BROADCAST ||
           collective_family(call->collective) == COLLECTIVE_ALLGATHER;
}

const char *nccl_job_algorithm(const struct gcoll_request *request)
{
    return call_is_native(&request->call) ? "nccl" : nccl_schedule_algorithm(request)->name;
}

static enum nccl_result blocks_broadcast(const struct gcoll_comm *comm, const struct call *call,
                                         struct blocks blocks, void *stream)
{
    enum nccl_result result = nccl.group_start(), ending;

    if (result != NCCL_SUCCESS)
        return result;
    for (int rank = 0; rank < comm->size && result == NCCL_SUCCESS; rank++) {
        if (blocks.counts[rank] == 0)
            continue;
        char *block = (char *)call->out + blocks.offsets[rank] * type_bytes(call->type);

        result = nccl.broadcast(rank == comm->rank && !call->in_place ? call->in : block, block,
                                blocks.counts[rank], nccl_type(call->type), rank,
                                comm->gpu->nccl->comm, stream);
    }
    ending = nccl.group_end();
    return result == NCCL_SUCCESS ? ending : result;
}

/* In place, NCCL wants the small buffer by its own address within the large one. */
static enum nccl_result native_call(const struct gcoll_comm *comm, const struct call *call,
                                    struct blocks blocks, void *stream)
{
    struct ncclComm *own = comm->gpu->nccl->comm;
    int type = nccl_type(call->type), op = nccl_op(call->type, call->op);
    size_t offset = call->in_place ? comm->rank * call->count * type_bytes(call->type) : 0;

    switch (call->collective) {
    case COLLECTIVE_BROADCAST:
        return nccl.broadcast(call->out, call->out, call->count, type, call->root, own, stream);
    case COLLECTIVE_REDUCE:
        return nccl.reduce(call->in, comm->rank == call->root ? call->out : NULL, call->count, type,
                           op, call->root, own, stream);
    case COLLECTIVE_ALLREDUCE:
        return nccl.allreduce(call->in, call->out, call->count, type, op, own, stream);
    case COLLECTIVE_REDUCE_SCATTER:
        return nccl.reduce_scatter(call->in, (char *)call->out + offset, call->count, type, op, own,
                                   stream);
    default:
        return blocks.counts ? blocks_broadcast(comm, call, blocks, stream)
                             : nccl.allgather((const char *)call->in + offset, call->out,
                                              call->count, type, own, stream);
    }
}

static void native_queue(struct gcoll_comm *comm, const struct call *call, struct blocks blocks,
                         struct gpu_stream stream)
{
    if (nccl_use_enter(comm))
        nccl_use_leave(comm, gpu.vendor->collectives,
                       native_call(comm, call, blocks, nccl_stream(stream)));
}

static void conversion_queue(struct gcoll_comm *comm, const struct call *call,
                             struct gpu_reduction work, unsigned form, struct gpu_stream stream)
{
    work.op = call->op;
    work.how = (struct accumulation){ FORM_ACCUMULATES | form, comm->size };
    if (!comm->error)
        gpu_reduce(comm, call->type, work, stream);
}

/* NCCL rounds after every pair of operands, so it gets partial results to reduce: a segment of
 * every block at a time, in scratch. */
static void accumulation_queue(struct gcoll_comm *comm, const struct call *call,
                               struct gpu_block **blocks, struct gpu_stream stream)
{
    bool scatters = call->collective == COLLECTIVE_REDUCE_SCATTER;
    size_t narrow = type_bytes(call->type), wide = partial_bytes(call->type);
    size_t runs = scatters ? comm->size : 1, own = scatters ? comm->rank : 0;
    size_t most = PARTIAL_SCRATCH_BYTES / wide / runs,
           longest = call->count < most ? call->count : most;
    char *scratch = nccl_use_room(comm, blocks, longest * runs * wide);
    struct call partials = { call->collective, partial_type(call->type), call->op,
                             call->root,       .in_place = true,         .in = scratch,
                             .out = scratch };

    for (size_t first = 0; first < call->count && !comm->error; first += longest) {
        size_t run = call->count - first < longest ? call->count - first : longest;
        size_t result = first + (call->in_place ? own * call->count : 0);

        conversion_queue(
            comm, call,
            (struct gpu_reduction){ scratch, NULL, (const char *)call->in + first * narrow,
                                    run * runs, .run = scatters ? run : 0, .stride = call->count },
            FORM_PARTIAL_RESULT, stream);
        partials.count = run * partial_numbers(call->type);
        native_queue(comm, &partials, partials.out_blocks, stream);
        if (call->collective != COLLECTIVE_REDUCE || call->root == comm->rank)
            conversion_queue(comm, call,
                             (struct gpu_reduction){ (char *)call->out + result * narrow, NULL,
                                                     scratch + own * run * wide, .count = run },
                             FORM_PARTIAL_B, stream);
    }
}

int nccl_job_capture(struct gcoll_comm *comm, const struct call *call)
{
    if (!comm->gpu->nccl || !call_is_native(call))
        return fail(GCOLL_ERR_STATE,
                    "gcoll_%s: the stream is being captured, and a graph can hold only what NCCL "
                    "runs itself, after a first collective on '%s'; call it outside the capture",
                    collective_name(call->collective), comm->name);
    context_lock(comm->context);
    struct gpu_saved saved = gpu.driver->enter();
    struct gpu_stream stream = { comm->stream, true };

    if (call_accumulates(call, comm->size))
        accumulation_queue(comm, call, &comm->gpu->nccl->graph_scratch, stream);
    else
        native_queue(comm, call, call->out_blocks, stream);
    gpu.driver->leave(saved);
    progress_settle(comm->context);
    int result = comm->error ? failure_report(comm, call->collective) : GCOLL_OK;

    context_unlock(comm->context);
    return result;
}

static void nccl_job_begin(struct gpu_job *job)
{
    struct nccl_job *own = (struct nccl_job *)job;
    struct gcoll_request *request = job->request;
    struct gcoll_comm *comm = request->comm;

    if (!gpu_watch(gpu_context_of(comm->context)))
        failure_for_memory(comm->context);
    if (request->shape.partial_bytes) {
        nccl_use_await_scratch(comm, job->stream);
        accumulation_queue(comm, &request->call, &comm->gpu->nccl->scratch, job->stream);
        gpu_mark(comm, &comm->gpu->nccl->scratch_free, job->stream);
    } else if (call_is_native(&request->call)) {
        native_queue(comm, &request->call, request->shape.out, job->stream);
    } else {
        nccl_schedule_queue(request, job->stream);
    }
    gpu_mark(comm, &own->end, job->stream);
    /* Clears away earlier jobs, while the GPU works. */
    progress_test(comm->context, NULL);
}

static bool nccl_job_advance(struct gpu_job *job)
{
    struct nccl_job *own = (struct nccl_job *)job;
    struct gcoll_comm *comm = job->request->comm;
    struct nccl_use *use = comm->gpu->nccl;

    if (use->stalled_poll == use->owner->polls)
        return false;
    /* After an error, NCCL's kernels may end without their data. */
    job->done = !use->remote_ms && gpu_has_reached(comm, own->end);
    if (!job->done) {
        use->stalled_poll = use->owner->polls;
        nccl_use_check(comm);
    }
    return false;
}

static void nccl_job_release(struct gpu_job *job)
{
    gpu_handle_give(((struct nccl_job *)job)->end);
}

const struct gpu_job_kind nccl_job_kind = {
    .bytes = sizeof(struct nccl_job),
    .begin = nccl_job_begin,
    .advance = nccl_job_advance,
    .release = nccl_job_release,
};
