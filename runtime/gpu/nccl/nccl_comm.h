/* Hands out NCCL communicators, to the program through gcoll_nccl.h or to gcoll's own collectives.
 * Those that GCOLL_NCCL_PREBUILD names are built ahead, for the program. */
#pragma once

#include "gpu/state.h"

/* As nccl_build_non_blocking(), but after those that are built ahead. */
int nccl_comm_build_own(struct gcoll_comm *comm, struct ncclComm **built, struct error *error);

/* Once, begins to build those of GCOLL_NCCL_PREBUILD on a thread. Expects the lock. */
int nccl_comms_prebuild(struct context *context);
