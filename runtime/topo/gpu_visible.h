/*
 * The GPUs that CUDA or HIP would show to the calling process, found without starting either.
 * Call it inside the task's cgroup. Needs libc only.
 *
 * NVIDIA GPUs are taken to be numbered in PCI order. That is so under CUDA_DEVICE_ORDER=PCI_BUS_ID,
 * and under the default, fastest first, when all of a node's GPUs are of one model.
 */
#pragma once

#include "topo/gpu_id.h"

/*
 * Fills `gpus` so that the index is the runtime's ordinal, and returns their number. `root` is
 * put before /proc, /sys and /dev: "" for the live node. `environment` is the task's, like environ.
 * A MIG instance is given as its parent GPU, with an empty address if the parent cannot be told.
 */
int gpu_visible_list(const char *root, char *const *environment, struct gpu_id gpus[GPU_MAX]);
