/* Runs one of gcoll's schedules over ncclSend and ncclRecv, for calls that NCCL has no suitable
 * function for. The whole schedule is queued on the stream at once. */
#pragma once

#include "gpu/job.h"

const struct algorithm *nccl_schedule_algorithm(const struct gcoll_request *request);

/* May release the lock. */
void nccl_schedule_queue(struct gcoll_request *request, struct gpu_stream stream);
