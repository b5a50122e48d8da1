/* gcoll's own engine for device buffers. It runs the host's algorithms once the program's stream
 * has come to the call. Each executor has a stream and takes every so manyth segment, so that
 * copies, messages and reductions overlap. */
#pragma once

#include "gpu/job.h"

extern const struct gpu_job_kind engine_job_kind;
