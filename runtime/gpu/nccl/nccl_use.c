/* Scratch memory, error checks and teardown of the NCCL communicator that gcoll itself uses. */
#include "gpu/nccl/nccl_use.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/fault/fault.h"
#include "core/progress.h"
#include "gpu/thread.h"
#include "util/clock.h"

enum {
    CHECK_MS = 50,
    /* A call that takes longer waits for a peer or for the GPU, and is not worth a core. */
    SPIN_NS = 1000000,
    /* For a blocking call, which then only the abort can end; and for the abort. */
    PATIENCE_MS = 2000,
};

struct nccl_use *nccl_use_create(const struct context *context, struct ncclComm *comm)
{
    struct nccl_use *use = calloc(1, sizeof(*use));

    if (use) {
        use->comm = comm;
        use->owner = gpu_context_of(context);
        use->holders = 1;
    }
    return use;
}

static void use_drop(struct nccl_use *use)
{
    if (--use->holders == 0)
        free(use);
}

static void *ending_run(void *argument)
{
    struct nccl_use *use = argument;
    struct gpu_context *own = use->owner;

    /* Without the lock: its holder may be inside a call of the driver that only the abort ends. */
    for (int64_t end_ms = clock_ms() + PATIENCE_MS;
         use->calling && (!nccl.must_block || clock_ms() < end_ms);)
        poll(NULL, 0, 1);
    nccl_end(use->comm, use->aborts);
    context_lock(own->context);
    use_drop(use);
    gpu_ending_done(own);
    context_unlock(own->context);
    return NULL;
}

/* On a thread, because NCCL may wait for other ranks or for the GPU. */
static void use_end(struct nccl_use *use, bool aborts)
{
    if (use->ending)
        return;
    use->aborts = aborts;
    use->ending = gpu_ending_start(use->owner, ending_run, use);
    use->holders += use->ending;
}

static void result_take(struct gcoll_comm *comm, const char *function, enum nccl_result result)
{
    struct nccl_use *use = comm->gpu->nccl;
    struct error cause;

    if (result == NCCL_SUCCESS || result == NCCL_IN_PROGRESS || use->remote_ms)
        return;
    nccl_describe(&cause, function, result);
    if (result == NCCL_REMOTE_ERROR) {
        use->remote = cause;
        use->remote_ms = clock_ms();
    } else {
        failure_raise(comm, GCOLL_ERR_SYSTEM, "on %s, %s", own_name(comm->context), cause.text);
    }
}

/* The audit names most lost ranks sooner. It passes over one that has failed after the ranks agreed
 * on its call, since no host message waits for that. */
static void remote_raise(struct gcoll_comm *comm)
{
    struct error cause;

    for (int rank = 0; rank < comm->size && !comm->error; rank++) {
        const struct fault *fault = fault_about(comm->context, comm_world_rank(comm, rank));

        if (fault && fault->kind != FAULT_STRAGGLER) {
            fault_describe(comm->context, fault, comm_world_rank(comm, rank), &cause);
            failure_raise(comm, GCOLL_ERR_PEER, "%s", cause.text);
        }
    }
    failure_raise(comm, GCOLL_ERR_PEER, "on %s, %s", own_name(comm->context),
                  comm->gpu->nccl->remote.text);
}

static enum nccl_result state_of(const struct nccl_use *use)
{
    enum nccl_result state = NCCL_SUCCESS, result = nccl.late_error(use->comm, &state);

    return result == NCCL_SUCCESS ? state : result;
}

bool nccl_use_enter(struct gcoll_comm *comm)
{
    if (comm->error)
        return false;
    comm->gpu->nccl->calling = true;
    context_unlock(comm->context);
    return true;
}

bool nccl_use_leave(struct gcoll_comm *comm, const char *function, enum nccl_result result)
{
    struct nccl_use *use = comm->gpu->nccl;

    for (int64_t end_ns = clock_ns() + SPIN_NS; result == NCCL_IN_PROGRESS && clock_ns() < end_ns;
         result = state_of(use))
        sched_yield();
    use->calling = false;
    context_lock(comm->context);
    result_take(comm, function, result);
    /* An abort begins only once the communicator has failed, so it cannot meet these polls. */
    while (!comm->error && (result == NCCL_IN_PROGRESS || use->remote_ms)) {
        gpu_wait(use->owner, 1);
        progress_test(comm->context, NULL);
        if (!comm->error)
            result_take(comm, function, result = state_of(use));
        nccl_use_check(comm);
    }
    /* What the caller queues next may find the stream full until the abort. */
    if (comm->error)
        use_end(use, true);
    /* Until then, NCCL's thread may yet launch on buffers that the program is about to free. */
    for (int64_t end_ms = clock_ms() + PATIENCE_MS;
         result == NCCL_IN_PROGRESS && use->holders > 1 && clock_ms() < end_ms;)
        gpu_wait(use->owner, 1);
    return !comm->error;
}

/* Smaller blocks stay on the list, because queued work may still use them. */
char *nccl_use_room(struct gcoll_comm *comm, struct gpu_block **blocks, size_t bytes)
{
    struct gpu_block *larger;

    if (!*blocks || (*blocks)->bytes < bytes) {
        if (!gpu_check(comm, gpu_block_take(bytes, false, &larger), "allocate device memory"))
            return NULL;
        larger->next = *blocks;
        *blocks = larger;
    }
    return (*blocks)->memory;
}

void nccl_use_await_scratch(struct gcoll_comm *comm, struct gpu_stream stream)
{
    const struct gpu_handle *last_use = comm->gpu->nccl->scratch_free;

    if (last_use)
        gpu_await(comm, last_use, stream);
}

void nccl_use_check(struct gcoll_comm *comm)
{
    struct nccl_use *use = comm->gpu->nccl;

    if (!use)
        return;
    if (!comm->error && !use->calling && clock_ms() - use->checked_ms >= CHECK_MS) {
        use->checked_ms = clock_ms();
        result_take(comm, gpu.vendor->collectives, state_of(use));
    }
    if (use->remote_ms && clock_ms() - use->remote_ms >= NCCL_REMOTE_GRACE_MS)
        remote_raise(comm);
    if (comm->error)
        use_end(use, true);
}

void nccl_use_release(struct gcoll_comm *comm)
{
    struct nccl_use *use = comm->gpu->nccl;

    if (!use)
        return;
    if (!comm->error) {
        gpu_blocks_give(use->scratch);
        gpu_blocks_give(use->staging);
        gpu_blocks_give(use->graph_scratch);
    }
    gpu_handle_give(use->scratch_free);
    use_end(use, comm->error);
    use_drop(use);
}
