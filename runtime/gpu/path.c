/* Opens the GPU for a call on device buffers, chooses NCCL or the staged engine, and submits it. */
#include "gpu/path.h"

#include "core/progress.h"
#include "core/submit.h"
#include "gpu/device.h"
#include "gpu/nccl/capabilities.h"
#include "gpu/nccl/nccl_comm.h"
#include "gpu/nccl/nccl_job.h"

/* The other ranks are on their way into the operation, and must hear that it cannot be done. */
static int fail_for_all(struct gcoll_comm *comm, const struct call *call, int code,
                        const char *cause)
{
    context_lock(comm->context);
    failure_raise(comm, code, "%s", cause);
    progress_settle(comm->context);
    code = failure_report(comm, call->collective);
    context_unlock(comm->context);
    return code;
}

static int path_settle(struct gcoll_comm *comm, const struct call *call)
{
    struct ncclComm *built = NULL;
    struct capabilities capabilities;
    struct error error;
    /* A rank that makes another call, or has host buffers, then hears of this one. */
    int result = capabilities_exchange(comm, nccl_bind(&error) == 0, call, &capabilities);

    if (result < 0)
        return comm->error ? fail_for_all(comm, call, result, "") : result;
    if (capabilities.unable < 0 && capabilities.sharers[0] < 0 &&
        (result = nccl_comm_build_own(comm, &built, &error)) < 0)
        return fail_for_all(comm, call, result, error.text);
    if (built && !(comm->gpu->nccl = nccl_use_create(comm->context, built)))
        return fail_for_all(comm, call, GCOLL_ERR_SYSTEM, "a rank ran out of memory");
    comm->gpu->path_settled = true;
    return GCOLL_OK;
}

int path_submit(struct gcoll_comm *comm, const struct call *call, struct gpu_place place,
                gcoll_request **prepared)
{
    bool paired = collective_is_point_to_point(call->collective);
    struct error error, cause;
    int result = gpu_state_enter(comm);

    if (result < 0)
        return result;
    if (gpu_open(place.vendor, place.ordinal, comm->context->local, &cause) < 0) {
        error_format(&error, "%s has no usable GPU: %s", own_name(comm->context), cause.text);
        return fail_for_all(comm, call, GCOLL_ERR_SYSTEM, error.text);
    }
    /* Now, since a load may wait for a kernel that waits for a peer. Only a call that needs the
     * kernels fails without them. */
    gpu_kernels_load(&cause);
    if (!prepared && gpu_is_captured(comm))
        return nccl_job_capture(comm, call);
    if (!paired && !comm->gpu->path_settled && (result = path_settle(comm, call)) < 0)
        return result;
    return request_submit(comm, call, prepared);
}
