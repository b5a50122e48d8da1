/* What a communicator's ranks must know of each other before they use NCCL. */
#pragma once

#include "core/comm.h"

struct capabilities {
    int unable;            /* the first rank that cannot use NCCL, or -1 */
    int sharers[2];        /* two ranks on one GPU, or -1 */
    bool scalable, splits; /* every rank's library has the function */
};

/* A collective, which takes the lock. An able rank has its GPU open and NCCL bound. Its messages
 * bear the `disguise`, if there is one. */
int capabilities_exchange(struct gcoll_comm *comm, bool able,
                          const struct signature *signature_override,
                          struct capabilities *capabilities);
