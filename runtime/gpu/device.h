/* The GPU as the engine's device (core/device.h): starts, polls and ends the jobs. */
#pragma once

#include "gpu/state.h"

/* Plugs the GPU into the communicator's context, and gives the communicator its `gpu`, unless that
 * has been done. Expects the lock. */
int gpu_state_open(struct gcoll_comm *comm);

/* The same at the start of a public call, which does not hold the lock. */
int gpu_state_enter(struct gcoll_comm *comm);

/* Whether the communicator's stream is being captured into a graph. */
bool gpu_is_captured(const struct gcoll_comm *comm);
