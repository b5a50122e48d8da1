/* One of gcoll's schedules over ncclSend and ncclRecv. All of it is queued at once. */
#pragma once

#include "gpu/job.h"

const struct algorithm *nccl_schedule_algorithm(const struct gcoll_request *request);

/* May let go of the lock. */
void nccl_schedule_queue(struct gcoll_request *request, void *stream);
