/* Turns driver errors into communicator failures, and follows a job's work on a stream. */
#include "gpu/job.h"

#include "core/fault/failure.h"

bool gpu_check(struct gcoll_comm *comm, int code, const char *action)
{
    if (code == GPU_NO_HOST_MEMORY)
        failure_for_memory(comm->context);
    else if (code != 0)
        failure_raise(comm, GCOLL_ERR_SYSTEM,
                      "%s cannot %s: %s reports %s; check the buffers' sizes, the "
                      "stream, earlier kernels and the GPU's free memory",
                      own_name(comm->context), action, gpu.vendor->name,
                      gpu.driver->error_name(code));
    return code == 0;
}

bool gpu_mark(struct gcoll_comm *comm, struct gpu_handle **event, void *stream)
{
    return (*event || gpu_check(comm, gpu_handle_take(false, event), "create an event")) &&
           gpu_check(comm, gpu.driver->event_record((*event)->handle, stream), "use a stream");
}

bool gpu_has_reached(struct gcoll_comm *comm, const struct gpu_handle *event)
{
    bool reached = false;

    return gpu_check(comm, gpu.driver->event_test(event->handle, &reached), "finish on the GPU") &&
           reached;
}
