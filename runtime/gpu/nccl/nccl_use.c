/* Scratch memory, error checks and teardown of the NCCL communicator that gcoll itself uses. */
#include "gpu/nccl/nccl_use.h"

#include <poll.h>
#include <stdlib.h>

#include "core/fault/failure.h"
#include "gpu/thread.h"
#include "util/clock.h"

enum {
    CHECK_MS = 50,
    /* A call that takes longer waits for a peer, and only the abort can end it. */
    CALL_PATIENCE_MS = 2000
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
    for (int ms = 0; use->calling && ms < CALL_PATIENCE_MS; ms++)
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

static void failure_take(struct gcoll_comm *comm, const char *function, enum nccl_result result)
{
    struct error cause;

    nccl_describe(&cause, function, result);
    failure_raise(comm, result == NCCL_REMOTE_ERROR ? GCOLL_ERR_PEER : GCOLL_ERR_SYSTEM,
                  "on %s, %s", own_name(comm->context), cause.text);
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
    comm->gpu->nccl->calling = false;
    context_lock(comm->context);
    if (result != NCCL_SUCCESS)
        failure_take(comm, function, result);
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

void nccl_use_await_scratch(struct gcoll_comm *comm, void *stream)
{
    const struct gpu_handle *last_use = comm->gpu->nccl->scratch_free;

    if (last_use)
        gpu_check(comm, gpu.driver->stream_await(stream, last_use->handle), "use a stream");
}

void nccl_use_check(struct gcoll_comm *comm)
{
    struct nccl_use *use = comm->gpu->nccl;
    enum nccl_result result = NCCL_SUCCESS;

    if (!use)
        return;
    if (!comm->error && !use->calling && clock_ms() - use->checked_ms >= CHECK_MS) {
        use->checked_ms = clock_ms();
        nccl.late_error(use->comm, &result);
        if (result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS)
            failure_take(comm, gpu.vendor->collectives, result);
    }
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
