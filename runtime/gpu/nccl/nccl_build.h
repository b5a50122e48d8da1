/* Builds an NCCL communicator with a gcoll communicator's ranks.
 *
 * The ranks exchange capabilities, pass a barrier, share NCCL's unique IDs, call NCCL on a thread,
 * and confirm success with a second barrier. A split skips the two exchanges. All this runs on a
 * duplicate communicator and takes no collective number from the original, so a thread may run it
 * beside the program's own collectives.
 *
 * All ranks get the same result: 0, or an error code and its cause. nccl_build() and nccl_split()
 * take the lock. */
#pragma once

#include "gpu/nccl/nccl.h"
#include "gpu/state.h"

/* Builds the kind of communicator that a program expects, a blocking one. `splits` tells whether
 * nccl_split() can be used, and may be NULL. */
int nccl_build(struct gcoll_comm *comm, struct ncclComm **built, bool *splits, struct error *error);

/* Builds a non-blocking one, for nccl_use.h. Only this kind can be aborted while it is built. */
int nccl_build_non_blocking(struct gcoll_comm *comm, struct ncclComm **built, struct error *error);

/* A collective of `whole`, whose NCCL communicator nothing else may use meanwhile, or afterwards if
 * this fails. `part` is the caller's share of its ranks. */
int nccl_split(struct gcoll_comm *whole, struct ncclComm *parent, const struct gcoll_comm *part,
               struct ncclComm **built, struct error *error);

/* For an exit. Builds fail from now on, except one for which all ranks are already there: they
 * would be left inside NCCL. Expects the lock. */
void nccl_builds_stop(struct gpu_context *own);
