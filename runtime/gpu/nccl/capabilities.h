/* The capability exchange: before using NCCL, a communicator's ranks learn whether all can use it,
 * whether two share a GPU, and which optional NCCL functions all of them have. */
#pragma once

#include "core/comm.h"

struct capabilities {
    int unable;            /* the first rank that cannot use NCCL, or -1 */
    int sharers[2];        /* two ranks on one GPU, or -1 */
    bool scalable, splits; /* every rank's library has the function */
};

/* A collective, which takes the lock. `able` says that this rank has its GPU open and NCCL
 * bound. The messages bear the signature of `stands_for`, unless that is NULL. */
int capabilities_exchange(struct gcoll_comm *comm, bool able, const struct call *stands_for,
                          struct capabilities *capabilities);
