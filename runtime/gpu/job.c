/* Turns driver errors into communicator failures, and queues and follows work on streams. */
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

static void queueing_begin(struct gcoll_comm *comm, struct gpu_stream stream)
{
    if (stream.is_programs)
        context_unlock(comm->context);
}

static bool queueing_end(struct gcoll_comm *comm, struct gpu_stream stream, int code,
                         const char *action)
{
    if (stream.is_programs)
        context_lock(comm->context);
    return gpu_check(comm, code, action);
}

static bool kernels_check(struct gcoll_comm *comm)
{
    struct error cause;

    if (gpu_kernels_load(&cause) == 0)
        return true;
    failure_raise(comm, GCOLL_ERR_SYSTEM, "on %s, %s", own_name(comm->context), cause.text);
    return false;
}

bool gpu_copy(struct gcoll_comm *comm, void *to, const void *from, size_t bytes,
              struct gpu_stream stream)
{
    queueing_begin(comm, stream);
    return queueing_end(comm, stream, gpu.driver->copy(to, from, bytes, stream.handle), "copy");
}

bool gpu_reduce(struct gcoll_comm *comm, gcoll_type type, struct gpu_reduction work,
                struct gpu_stream stream)
{
    if (!kernels_check(comm))
        return false;
    queueing_begin(comm, stream);
    return queueing_end(comm, stream, gpu.driver->reduce(type, work, stream.handle),
                        "start a kernel");
}

bool gpu_move(struct gcoll_comm *comm, struct gpu_moves moves, int count, struct gpu_stream stream)
{
    if (!kernels_check(comm))
        return false;
    queueing_begin(comm, stream);
    return queueing_end(comm, stream, gpu.driver->move(&moves, count, stream.handle),
                        "start a kernel");
}

bool gpu_await(struct gcoll_comm *comm, const struct gpu_handle *event, struct gpu_stream stream)
{
    queueing_begin(comm, stream);
    return queueing_end(comm, stream, gpu.driver->stream_await(stream.handle, event->handle),
                        "use a stream");
}

bool gpu_mark(struct gcoll_comm *comm, struct gpu_handle **event, struct gpu_stream stream)
{
    if (!*event && !gpu_check(comm, gpu_handle_take(false, event), "create an event"))
        return false;
    queueing_begin(comm, stream);
    return queueing_end(comm, stream, gpu.driver->event_record((*event)->handle, stream.handle),
                        "use a stream");
}

bool gpu_has_reached(struct gcoll_comm *comm, const struct gpu_handle *event)
{
    bool reached = false;

    return gpu_check(comm, gpu.driver->event_test(event->handle, &reached), "finish on the GPU") &&
           reached;
}
