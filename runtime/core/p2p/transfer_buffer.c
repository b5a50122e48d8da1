/* Decides which of a request's buffers are worth registering with a NIC. A memory registration
 * costs more than copying a short buffer once, so only long buffers get one, and those of requests
 * that are started again. */
#include "core/p2p/transfer_parts.h"

enum {
    MIN_MESSAGE_BYTES = 64 << 10,
    MIN_SINGLE_USE_BYTES = 2 << 20
};

static size_t buffer_bytes(const struct gcoll_request *request, bool has_blocks)
{
    return (request->call.count << request->shifts[BUFFER_IN]) *
           (has_blocks ? request->comm->size : 1);
}

static bool buffer_take(struct held_buffer *held, const void *start, size_t bytes)
{
    bool holds = start && (uintptr_t)held->start >= (uintptr_t)start &&
                 (uintptr_t)held->start + held->bytes <= (uintptr_t)start + bytes;

    if (holds) {
        held->start = start;
        held->bytes = bytes;
    }
    return holds;
}

struct held_buffer buffer_around(const struct batch *batch, const char *start, size_t bytes)
{
    const struct gcoll_request *request = batch->request;
    const struct call *call = &request->call;
    struct held_buffer held = { batch->holder, start, bytes };
    enum collective kind = call->collective;
    bool in_blocks = kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_ALLTOALL ||
                     (kind == COLLECTIVE_SCATTER && call->root == request->comm->rank);
    bool out_blocks = kind == COLLECTIVE_ALLGATHER || kind == COLLECTIVE_ALLTOALL ||
                      (kind == COLLECTIVE_GATHER && call->root == request->comm->rank);

    if (bytes < MIN_MESSAGE_BYTES)
        return (struct held_buffer){ 0 };
    /* A host message's buffer is its own, and used once. */
    if (batch->holder != request)
        return bytes >= MIN_SINGLE_USE_BYTES ? held : (struct held_buffer){ 0 };
    /* Blocks with offsets may have anything between them, so each stands alone. */
    if (!buffer_take(&held, request->scratch, request_scratch_bytes(request)) &&
        !request->shape.out.counts &&
        !buffer_take(&held, call->in, buffer_bytes(request, in_blocks)))
        buffer_take(&held, call->out, buffer_bytes(request, out_blocks));
    return request->starts > 1 || held.bytes >= MIN_SINGLE_USE_BYTES ? held
                                                                     : (struct held_buffer){ 0 };
}
