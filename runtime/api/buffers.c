/* Finds where a call's buffers are, checks those on a device, and has gcoll_comm_set_stream(). */
#include "api/buffers.h"

#include "gpu/path.h"

/* Managed memory counts as host memory until the program gives the communicator a stream. */
static struct gpu_place place_of(const struct gcoll_comm *comm, const void *buffer)
{
    struct gpu_place place = gpu_locate(buffer);

    if (place.memory == GPU_MEMORY_MANAGED) {
        place.memory = comm->has_stream ? GPU_MEMORY_DEVICE : GPU_MEMORY_HOST;
        place.ordinal = -1;
    }
    return place;
}

static int buffer_check(const struct call *call, const char *role, const void *buffer,
                        struct gpu_place place, int own)
{
    if (place.memory == GPU_MEMORY_HOST)
        return reject(call,
                      "the %s is in host memory and the other buffer in device memory; put "
                      "both in one kind",
                      role);
    if (place.ordinal >= 0 && place.ordinal != own)
        return reject(call,
                      "the %s is on GPU %d, but this rank's GPU is %d; allocate it there, or "
                      "set GCOLL_TASK_DEVICE before the first call",
                      role, place.ordinal, own);
    if ((uintptr_t)buffer % type_bytes(call->type))
        return reject(call,
                      "the %s is in device memory, and must be aligned to its %zu-byte "
                      "elements",
                      role, type_bytes(call->type));
    return GCOLL_OK;
}

/* A rank with nothing to send or receive still has its part in an alltoallv. */
static struct gpu_place idle_place_of(const struct gcoll_comm *comm, const struct call *call)
{
    const void *buffer = call->in ? call->in : call->out;

    if (buffer)
        return place_of(comm, buffer);
    return (struct gpu_place){ comm->leans_to_device ? GPU_MEMORY_DEVICE : GPU_MEMORY_HOST, NULL,
                               -1 };
}

int buffers_sort_and_submit(struct gcoll_comm *comm, struct call *call, size_t in_bytes,
                            size_t out_bytes, gcoll_request **prepared)
{
    bool idle = !in_bytes && !out_bytes;
    struct gpu_place in = { .memory = GPU_MEMORY_HOST }, out = in;
    int result;

    if ((idle && call->collective != COLLECTIVE_ALLTOALLV) || !gpu_drivers_notice())
        return request_submit(comm, call, prepared);
    if (in_bytes || idle)
        in = idle ? idle_place_of(comm, call) : place_of(comm, call->in);
    if (out_bytes)
        out = in_bytes && call->in_place ? in : place_of(comm, call->out);
    struct gpu_place place = in.memory == GPU_MEMORY_DEVICE ? in : out;

    call->on_device = place.memory == GPU_MEMORY_DEVICE;
    if (call->on_device) {
        int own = gpu_assigned() >= 0 ? gpu_assigned()
                  : place.ordinal < 0 ? out.ordinal
                                      : place.ordinal;

        if ((in_bytes && (result = buffer_check(call, "input", call->in, in, own)) < 0) ||
            (out_bytes && (result = buffer_check(call, "output", call->out, out, own)) < 0))
            return result;
        place.ordinal = out_bytes ? own : place.ordinal;
        result = path_submit(comm, call, place, prepared);
    } else {
        result = request_submit(comm, call, prepared);
    }
    if (!collective_is_point_to_point(call->collective))
        comm->leans_to_device = call->on_device;
    return result;
}

int gcoll_comm_set_stream(gcoll_comm *comm, void *stream)
{
    struct error error;

    if (!comm)
        return fail_for_null("gcoll_comm_set_stream", "the communicator");
    if (gpu_drivers_check(&error) < 0)
        return fail(GCOLL_ERR_SYSTEM, "gcoll_comm_set_stream: %s", error.text);
    comm->stream = stream;
    comm->has_stream = comm->leans_to_device = true;
    return GCOLL_OK;
}
