/* The staged engine: gcoll's own way to run calls on device buffers, without NCCL. It runs the
 * host's algorithms once the program's stream has reached the call. Each executor has its own
 * stream, and the executors take the segments in turn, so that copies, messages and reductions
 * overlap. */
#pragma once

#include "gpu/job.h"

extern const struct gpu_job_kind engine_job_kind;
