/* What a rank and its communicators keep for device buffers and for NCCL, under the context's lock.
 * Only what belongs to the process is elsewhere: the driver, its pools, and NCCL's functions. */
#pragma once

#include "core/device.h"
#include "gpu/driver/gpu_driver.h"

struct gpu_context {
    struct device device;
    struct context *context;
    TAILQ_HEAD(, gpu_job) jobs; /* in the order of their starts */
    unsigned polls;
    uint32_t sequences; /* of point-to-point sends on the staged engine */
    bool
        refuses[MAX_LOCAL_TASKS]; /* by local rank: the peers that cannot open this rank's blocks */
    /* A bundled alltoall has thousands of small copies, so a kernel does many at once. There are
     * none between rounds. */
    struct gpu_moves moves;
    int move_count;

    /* thread.h */
    pthread_cond_t changed;
    int endings;
    int64_t endings_deadline_ms; /* 0 until an exit waits for them */
    bool awaits_endings, watching;
    _Atomic bool exiting;

    /* nccl/nccl_comm.h and nccl_build.h */
    struct gcoll_comm *prebuilds[PREBUILT_COUNT];
    int prebuild_count;
    bool prebuilding, builds_stopped;
    struct gcoll_comm *gathering; /* the latest duplicate, while it waits for its ranks */
};

struct gpu_state {
    bool path_settled;
    struct nccl_use *nccl;     /* NULL where gcoll's engine runs the collectives */
    struct gpu_block *fault;   /* where kernels name a rank whose count differs, plus 1 */
    uint32_t builds;           /* of NCCL communicators, also those that failed */
    struct ncclComm *prebuilt; /* not yet taken */
    struct ncclComm *handed;   /* given to the program by gcoll_nccl_of() */
};

static inline struct gpu_context *gpu_context_of(const struct context *context)
{
    return (struct gpu_context *)context->device;
}
