/* Whether a communicator's device collectives run on NCCL or on gcoll's engine. Its ranks settle
 * that in the first of them. */
#pragma once

#include "core/comm.h"
#include "gpu/driver/gpu.h"

/* For a checked call on device buffers. Takes the lock. */
int path_submit(struct gcoll_comm *comm, const struct call *call, struct gpu_place place,
                gcoll_request **prepared);
