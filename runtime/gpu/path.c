/* Opens the GPU for a call on device buffers, chooses NCCL or the staged engine, and submits it. */
#include "gpu/path.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/request.h"
#include "gpu/job.h"
#include "gpu/nccl/capabilities.h"
#include "gpu/nccl/nccl_comm.h"
#include "gpu/nccl/nccl_job.h"

/* The other ranks are on their way into the operation, and must hear that it cannot be done. */
static int fail_for_all(struct gcoll_comm *comm, const struct call *call, int code,
                        const char *cause)
{
    runtime_lock();
    failure_raise(comm, code, "%s", cause);
    failures_settle();
    code = failure_report(comm, call->collective);
    runtime_unlock();
    return code;
}

static int path_settle(struct gcoll_comm *comm, const struct call *call)
{
    /* A rank that makes another call, or has host buffers, then hears of this one. */
    struct signature signature_override = call_signature(call, comm->size, NULL);
    struct ncclComm *built = NULL;
    struct capabilities capabilities;
    struct error error;
    int result =
        capabilities_exchange(comm, nccl_bind(&error) == 0, &signature_override, &capabilities);

    if (result < 0)
        return comm->error ? fail_for_all(comm, call, result, "") : result;
    if (capabilities.unable < 0 && capabilities.sharers[0] < 0 &&
        (result = nccl_comm_obtain(comm, &built, &error)) < 0)
        return fail_for_all(comm, call, result, error.text);
    if (built && !(comm->gpu.nccl = nccl_use_create(built)))
        return fail_for_all(comm, call, GCOLL_ERR_SYSTEM, "a rank ran out of memory");
    comm->gpu.path_settled = true;
    return GCOLL_OK;
}

int path_submit(struct gcoll_comm *comm, const struct call *call, struct gpu_place place,
                gcoll_request **prepared)
{
    bool paired = collective_is_point_to_point(call->collective);
    struct error error, cause;
    int result;

    runtime_lock();
    result = runtime_check();
    runtime_unlock();
    if (result < 0)
        return result;
    if (gpu_open(place.maker, place.ordinal, runtime.local, &cause) < 0 ||
        gpu_kernels_load(&cause) < 0) {
        error_format(&error, "rank %d on %s has no usable GPU: %s", runtime.rank,
                     node_name_of(runtime.rank), cause.text);
        return fail_for_all(comm, call, GCOLL_ERR_SYSTEM, error.text);
    }
    if (!prepared && gpu_job_is_captured(comm))
        return nccl_job_capture(comm, call);
    if (!paired && !comm->gpu.path_settled && (result = path_settle(comm, call)) < 0)
        return result;
    return request_submit(comm, call, prepared);
}
