/* The NCCL communicator that runs a gcoll communicator's collectives. The program never sees it, so
 * gcoll may abort it.
 *
 * An abort frees the communicator, so no thread may be inside a call then. That is why it is
 * non-blocking, unless the release is too old: NCCL then waits for peers, and for room on the
 * stream, on a thread of its own. */
#pragma once

#include "gpu/job.h"
#include "gpu/nccl/nccl.h"

struct nccl_use {
    struct ncclComm *comm;
    struct gpu_context *owner;
    int holders;          /* the gcoll communicator, and a thread that ends this one */
    _Atomic bool calling; /* a thread is inside NCCL without the lock */
    bool ending, aborts;
    uint32_t starts;
    unsigned stalled_poll; /* in which a job was found unfinished, so later ones need no look */
    int64_t checked_ms;
    int64_t remote_ms; /* when NCCL reported the `remote` error that is held back, or 0 */
    struct error remote;
    /* For schedules, the largest first. The event follows their last use. */
    struct gpu_block *scratch, *staging;
    struct gpu_handle *scratch_free;
    struct gpu_block *graph_scratch; /* which graphs use whenever they are replayed */
};

/* NCCL may launch on a thread of its own, which has another per-thread default stream. The legacy
 * default stream is ordered with all of those. */
static inline void *nccl_stream(struct gpu_stream stream)
{
    return (uintptr_t)stream.handle == 2 ? NULL : stream.handle;
}

/* NULL without memory. */
struct nccl_use *nccl_use_create(const struct context *context, struct ncclComm *comm);

/* These bracket calls of NCCL, and release the lock in between. nccl_use_enter() returns false, and
 * keeps the lock, if the communicator has failed. nccl_use_leave() waits until the call's work is
 * on the stream, or the communicator has failed. */
bool nccl_use_enter(struct gcoll_comm *comm);
bool nccl_use_leave(struct gcoll_comm *comm, const char *function, enum nccl_result result);

/* At least `bytes` of device memory, from one of the lists above. NULL after a failure. */
char *nccl_use_room(struct gcoll_comm *comm, struct gpu_block **blocks, size_t bytes);

/* Orders the stream behind the last use of `scratch` and `staging`, which may be on another. */
void nccl_use_await_scratch(struct gcoll_comm *comm, struct gpu_stream stream);

/* Passes a failure on, from NCCL to the gcoll communicator or the other way. */
void nccl_use_check(struct gcoll_comm *comm);

void nccl_use_release(struct gcoll_comm *comm);
