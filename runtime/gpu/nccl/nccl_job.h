/* Collectives on NCCL, queued on the program's stream. What NCCL has no function for runs as one of
 * gcoll's schedules over ncclSend and ncclRecv.
 *
 * NCCL checks nothing between ranks. So the ranks compare their calls on the host meanwhile
 * (agreement.h), and a failure aborts the NCCL communicator so that the stream goes on. */
#pragma once

#include "gpu/job.h"
#include "gpu/nccl/nccl_use.h"

extern const struct gpu_job_kind nccl_job_kind;

/* "nccl" if NCCL has a function for the request, else the name of gcoll's algorithm. */
const char *nccl_job_algorithm(const struct gcoll_request *request);

/* Adds the call to the graph that is being captured, or rejects it. Takes the lock. */
int nccl_job_capture(struct gcoll_comm *comm, const struct call *call);
