/* Starts, polls and ends GPU jobs, and turns driver errors into communicator failures. */
#include "gpu/job.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/request.h"
#include "core/status_page.h"
#include "gpu/nccl/nccl_job.h"
#include "gpu/nccl/nccl_schedule.h"
#include "gpu/staged/engine.h"

struct gpu_job_list gpu_jobs = TAILQ_HEAD_INITIALIZER(gpu_jobs);
unsigned gpu_polls;

bool gpu_check(struct gcoll_comm *comm, int code, const char *action)
{
    if (code == GPU_NO_HOST_MEMORY)
        failure_for_memory();
    else if (code != 0)
        failure_raise(comm, GCOLL_ERR_SYSTEM,
                      "rank %d on %s cannot %s: %s reports %s; check the buffers' sizes, the "
                      "stream, earlier kernels and the GPU's free memory",
                      runtime.rank, node_name_of(runtime.rank), action, gpu.maker->name,
                      gpu.driver->error_name(code));
    return code == 0;
}

bool gpu_mark(struct gcoll_comm *comm, struct gpu_token **event, void *stream)
{
    return (*event || gpu_check(comm, gpu_token_take(false, event), "create an event")) &&
           gpu_check(comm, gpu.driver->event_record((*event)->handle, stream), "use a stream");
}

bool gpu_has_reached(struct gcoll_comm *comm, const struct gpu_token *event)
{
    bool reached = false;

    return gpu_check(comm, gpu.driver->event_test(event->handle, &reached), "finish on the GPU") &&
           reached;
}

bool gpu_job_is_captured(const struct gcoll_comm *comm)
{
    struct gpu_visit visit = gpu.driver->enter();
    bool captured = gpu.driver->stream_is_capturing(comm->stream);

    gpu.driver->leave(visit);
    return captured;
}

static void counts_check(const struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;
    int fault = comm->gpu.fault ? *(volatile int32_t *)comm->gpu.fault->memory : 0;

    if (fault)
        failure_raise(comm, GCOLL_ERR_MISMATCH,
                      "ranks disagree: in alltoallv, rank %d on %s sends rank %d on %s another "
                      "number of elements than it expects; make the counts match",
                      comm_world_rank(comm, fault - 1),
                      node_name_of(comm_world_rank(comm, fault - 1)), runtime.rank,
                      node_name_of(runtime.rank));
}

static void job_end(struct gpu_job *job)
{
    struct gcoll_request *request = job->request;
    bool detached = job->detached;

    counts_check(request);
    agreement_release(&job->agreement);
    job->kind->release(job);
    TAILQ_REMOVE(&gpu_jobs, job, others);
    free(job);
    request->job = NULL;
    if (request->running)
        executors_cancel(request);
    if (detached)
        request_dispose(request);
}

static bool job_is_agreed(struct gpu_job *job)
{
    return collective_is_point_to_point(job->request->call.collective) ||
           agreement_advance(&job->agreement, job->request);
}

bool gpu_jobs_poll(void)
{
    struct gpu_visit visit = gpu.driver->enter();
    bool moved = false;

    gpu_polls++;
    for (struct gpu_job *job = TAILQ_FIRST(&gpu_jobs), *next; job; job = next) {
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
    gpu.driver->leave(visit);
    executors_run_ready();
    return moved;
}

static const struct gpu_job_kind *kind_of(const struct gcoll_request *request)
{
    return request->comm->gpu.nccl && !collective_is_point_to_point(request->call.collective)
               ? &nccl_job_kind
               : &engine_job_kind;
}

const struct algorithm *gpu_job_algorithm(const struct gcoll_request *request)
{
    return kind_of(request) == &nccl_job_kind ? nccl_schedule_algorithm(request)
                                              : request->choice.algorithm;
}

void gpu_job_start(struct gcoll_request *request)
{
    const struct gpu_job_kind *kind = kind_of(request);
    struct gpu_job *job = calloc(1, kind->bytes);

    request->starts++;
    request->waiting_since_ms = 0;
    request->running = 1;
    LIST_INSERT_HEAD(&running_requests, request, others);
    status_page_start(request);
    if (!job) {
        failure_for_memory();
        executors_cancel(request);
        return;
    }
    *job = (struct gpu_job){ kind, request, request->comm->stream, .beginning = true };
    TAILQ_INSERT_TAIL(&gpu_jobs, job, others);
    request->job = job;
    request->holds_stream = kind == &nccl_job_kind;
    if (request->holds_stream)
        job->agreement.order = request->comm->gpu.nccl->starts++;
    job_is_agreed(job);
    struct gpu_visit visit = gpu.driver->enter();

    kind->begin(job);
    job->beginning = false;
    if (request->comm->error)
        job_end(job);
    gpu.driver->leave(visit);
    executors_run_ready();
    failures_settle();
}

bool gpu_job_detach(struct gcoll_request *request)
{
    struct gpu_job *job = request->job;

    return job && (job->detached = job->kind == &nccl_job_kind);
}

void gpu_job_clear(struct gcoll_request *request)
{
    struct gpu_visit visit = gpu.driver->enter();

    job_end(request->job);
    gpu.driver->leave(visit);
}

/* The kernels of a communicator that failed may still run, so its memory is not used again. */
void gpu_state_release(struct gcoll_comm *comm)
{
    nccl_use_release(comm);
    if (!comm->error)
        gpu_blocks_give(comm->gpu.fault);
}
