/* The life of a GPU job, on NCCL or on the staged engine. */
#include "gpu/device.h"

#include <stdlib.h>

#include "core/progress.h"
#include "core/rank.h"
#include "core/submit.h"
#include "gpu/nccl/nccl_job.h"
#include "gpu/nccl/nccl_schedule.h"
#include "gpu/staged/engine.h"

bool gpu_is_captured(const struct gcoll_comm *comm)
{
    struct gpu_saved saved = gpu.driver->enter();
    bool captured = gpu.driver->stream_is_capturing(comm->stream);

    gpu.driver->leave(saved);
    return captured;
}

static void counts_check(const struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;
    int fault = comm->gpu->fault ? *(volatile int32_t *)comm->gpu->fault->memory : 0;

    if (fault)
        failure_raise(comm, GCOLL_ERR_MISMATCH,
                      "ranks disagree: in alltoallv, rank %d on %s sends %s another "
                      "number of elements than it expects; make the counts match",
                      comm_world_rank(comm, fault - 1),
                      node_name_of(comm->context, comm_world_rank(comm, fault - 1)),
                      own_name(comm->context));
}

static void job_end(struct gpu_job *job)
{
    struct gcoll_request *request = job->request;
    bool detached = job->detached;

    counts_check(request);
    agreement_release(&job->agreement);
    /* First, because releasing may wait for a stream that is stuck behind NCCL until its abort. */
    nccl_use_check(request->comm);
    job->kind->release(job);
    TAILQ_REMOVE(&gpu_context_of(request->context)->jobs, job, others);
    request->context->device->jobs--;
    free(job);
    request->job = NULL;
    if (request->running)
        request_cancel(request);
    if (detached)
        request_dispose(request);
}

static bool job_is_agreed(struct gpu_job *job)
{
    return collective_is_point_to_point(job->request->call.collective) ||
           agreement_advance(&job->agreement, job->request);
}

static bool jobs_poll(struct device *device)
{
    struct gpu_context *own = (struct gpu_context *)device;
    struct gpu_saved saved = gpu.driver->enter();
    bool moved = false;

    own->polls++;
    for (struct gpu_job *job = TAILQ_FIRST(&own->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, others);
        bool agreed = job_is_agreed(job);

        if (job->beginning) {
            nccl_use_check(job->request->comm);
            continue;
        }
        if (!job->request->comm->error && !job->done)
            moved |= job->kind->advance(job);
        if ((job->done && agreed) || job->request->comm->error) {
            job_end(job);
            moved = true;
        }
    }
    gpu.driver->leave(saved);
    return moved;
}

static void job_start(struct gcoll_request *request)
{
    struct context *context = request->context;
    struct nccl_use *use =
        collective_is_point_to_point(request->call.collective) ? NULL : request->comm->gpu->nccl;
    const struct gpu_job_kind *kind = use ? &nccl_job_kind : &engine_job_kind;
    const struct algorithm *algorithm =
        use ? nccl_schedule_algorithm(request) : request->choice.algorithm;
    struct gpu_job *job = calloc(1, kind->bytes);

    if (!job) {
        failure_for_memory(context);
        request_cancel(request);
        return;
    }
    *job = (struct gpu_job){ kind, request, { request->comm->stream, true }, .beginning = true };
    TAILQ_INSERT_TAIL(&gpu_context_of(context)->jobs, job, others);
    context->device->jobs++;
    request->job = job;
    request->holds_stream = use;
    job->agreement.order = use ? use->starts++ : 0;
    /* The bundled algorithms carry every count themselves. */
    job->agreement.pairwise = request->shape.in.counts && !algorithm->bundles;
    job_is_agreed(job);
    struct gpu_saved saved = gpu.driver->enter();

    kind->begin(job);
    job->beginning = false;
    if (request->comm->error)
        job_end(job);
    gpu.driver->leave(saved);
    progress_settle(context);
}

static bool job_detach(struct gcoll_request *request)
{
    struct gpu_job *job = request->job;

    return job && (job->detached = job->kind == &nccl_job_kind);
}

static void job_clear(struct gcoll_request *request)
{
    struct gpu_saved saved = gpu.driver->enter();

    job_end(request->job);
    gpu.driver->leave(saved);
}

/* The kernels of a communicator that failed may still run, so its memory is not used again. */
static void state_release(struct gcoll_comm *comm)
{
    nccl_use_release(comm);
    if (!comm->error)
        gpu_blocks_give(comm->gpu->fault);
    free(comm->gpu);
}

static const struct device_ops gpu_ops = { .start = job_start,
                                           .detach = job_detach,
                                           .clear = job_clear,
                                           .poll = jobs_poll,
                                           .is_captured = gpu_is_captured,
                                           .release = state_release };

int gpu_state_open(struct gcoll_comm *comm)
{
    struct gpu_context *made = comm->context->device ? NULL : calloc(1, sizeof(*made));
    pthread_condattr_t monotonic;

    if (made) {
        made->device.ops = &gpu_ops;
        made->context = comm->context;
        TAILQ_INIT(&made->jobs);
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&made->changed, &monotonic);
        comm->context->device = &made->device;
    }
    if (comm->context->device && !comm->gpu)
        comm->gpu = calloc(1, sizeof(*comm->gpu));
    return comm->gpu ? GCOLL_OK : fail_for_memory();
}

int gpu_state_enter(struct gcoll_comm *comm)
{
    context_lock(comm->context);
    int result = rank_check(comm->context);

    if (result == GCOLL_OK)
        result = gpu_state_open(comm);
    context_unlock(comm->context);
    return result;
}
