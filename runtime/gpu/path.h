/* The entry point for calls on device buffers. In a communicator's first such collective, its ranks
 * choose NCCL if all can use it and no two share a GPU, and otherwise gcoll's staged engine. */
#pragma once

#include "core/comm.h"
#include "gpu/driver/gpu.h"

/* Submits a call whose arguments have been checked. Takes the lock. */
int path_submit(struct gcoll_comm *comm, const struct call *call, struct gpu_place place,
                gcoll_request **prepared);
