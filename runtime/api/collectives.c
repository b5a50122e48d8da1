/* The public collectives, and send and receive. Each entry point fills in a struct call and says
 * how much of each buffer this rank uses. The arguments are then checked and the call is
 * submitted. */
#include <string.h>

#include "api/buffers.h"
#include "core/overlap.h"

/* More than any machine addresses, and few enough for a signature. */
#define MAX_BUFFER_BYTES ((size_t)1 << 55)

/* How much of a buffer the calling rank uses. */
enum buffer_use {
    UNUSED,
    ONE_BLOCK,
    ALL_BLOCKS
};

__attribute__((always_inline)) static inline int kind_check(const gcoll_comm *comm,
                                                            const struct call *call)
{
    bool paired = collective_is_point_to_point(call->collective);

    if (!comm)
        return reject(call, "%s is NULL; get one with gcoll_comm_get", "the communicator");
    if ((unsigned)call->type >= TYPE_COUNT)
        return reject(call, "%d is no type; use one such as GCOLL_FLOAT32", (int)call->type);
    if ((unsigned)call->op >= OP_COUNT)
        return reject(call, "%d is no operation; use one such as GCOLL_SUM", (int)call->op);
    if (call->op >= GCOLL_BAND && call->type >= GCOLL_FLOAT16)
        return reject(call, "%s is bitwise and %s is not an integer; use an integer type",
                      op_name(call->op), type_name(call->type));
    if (call->root >= comm->size || call->root < (paired ? GCOLL_RANK_NONE : 0))
        return reject(call, "the %s %d is no rank of '%s'; use 0 to %d", paired ? "peer" : "root",
                      call->root, comm->name, comm->size - 1);
    return GCOLL_OK;
}

static int size_reject(const struct call *call, size_t count)
{
    return reject(call, "a count or offset of %zu is more than memory holds; is it negative?",
                  count);
}

static inline int buffers_check(const struct call *call, size_t in_bytes, size_t out_bytes)
{
    if ((in_bytes && !call->in) || (out_bytes && !call->out))
        return reject(call, "the %s buffer is NULL; give one of %zu bytes",
                      in_bytes && !call->in ? "input" : "output",
                      in_bytes && !call->in ? in_bytes : out_bytes);
    return GCOLL_OK;
}

/* In place, the small buffer may also be given by its own address within the large one. */
static inline void in_place_detect(struct call *call, size_t own_offset, bool small_in,
                                   bool small_out)
{
    if (small_in && call->out && (uintptr_t)call->in == (uintptr_t)call->out + own_offset)
        call->in = call->out;
    if (small_out && call->in && (uintptr_t)call->out == (uintptr_t)call->in + own_offset)
        call->out = (void *)call->in;
    call->in_place = call->in == call->out;
}

/* Inlined, so that each operation keeps only its own checks. */
__attribute__((always_inline)) static inline int submit(gcoll_comm *comm, struct call *call,
                                                        enum buffer_use in, enum buffer_use out,
                                                        gcoll_request **request)
{
    int result = kind_check(comm, call);
    size_t block, all;

    if (result < 0)
        return result;
    if (__builtin_mul_overflow(call->count, type_bytes(call->type), &block) ||
        __builtin_mul_overflow(block, in == ALL_BLOCKS || out == ALL_BLOCKS ? comm->size : 1,
                               &all) ||
        all > MAX_BUFFER_BYTES)
        return size_reject(call, call->count);
    const size_t bytes[] = { [UNUSED] = 0, [ONE_BLOCK] = block, [ALL_BLOCKS] = all };

    if ((result = buffers_check(call, bytes[in], bytes[out])) < 0)
        return result;
    in_place_detect(call, comm->rank * block, in == ONE_BLOCK && out == ALL_BLOCKS,
                    in == ALL_BLOCKS && out == ONE_BLOCK);
    if (!call->in_place && in != UNUSED && out != UNUSED &&
        (uintptr_t)call->in < (uintptr_t)call->out + bytes[out] &&
        (uintptr_t)call->out < (uintptr_t)call->in + bytes[in])
        return reject(call, "%s overlap; keep them apart, or pass one address to work in place",
                      "the input and output");
    return buffers_submit(comm, call, bytes[in], bytes[out], request);
}

static enum buffer_use at_root(const gcoll_comm *comm, int root, enum buffer_use use)
{
    return comm && comm->rank == root ? use : UNUSED;
}

int gcoll_barrier(gcoll_comm *comm, gcoll_request **request)
{
    struct call call = { .collective = COLLECTIVE_BARRIER, .op = GCOLL_BOR, .count = 1 };

    return submit(comm, &call, UNUSED, UNUSED, request);
}

int gcoll_broadcast(gcoll_comm *comm, void *buf, size_t count, gcoll_type type, int root,
                    gcoll_request **request)
{
    struct call call = { COLLECTIVE_BROADCAST, type, .root = root, .count = count, .out = buf };

    return submit(comm, &call, UNUSED, ONE_BLOCK, request);
}

int gcoll_reduce(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                 gcoll_op op, int root, gcoll_request **request)
{
    struct call call = { COLLECTIVE_REDUCE, type, op, root, .count = count, .in = in, .out = out };

    return submit(comm, &call, ONE_BLOCK, at_root(comm, root, ONE_BLOCK), request);
}

int gcoll_allreduce(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                    gcoll_op op, gcoll_request **request)
{
    struct call call = { COLLECTIVE_ALLREDUCE, type, op, .count = count, .in = in, .out = out };

    return submit(comm, &call, ONE_BLOCK, ONE_BLOCK, request);
}

int gcoll_reduce_scatter(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                         gcoll_op op, gcoll_request **request)
{
    struct call call = {
        COLLECTIVE_REDUCE_SCATTER, type, op, .count = count, .in = in, .out = out
    };

    return submit(comm, &call, ALL_BLOCKS, ONE_BLOCK, request);
}

int gcoll_allgather(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                    gcoll_request **request)
{
    struct call call = { COLLECTIVE_ALLGATHER, type, .count = count, .in = in, .out = out };

    return submit(comm, &call, ONE_BLOCK, ALL_BLOCKS, request);
}

int gcoll_alltoall(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                   gcoll_request **request)
{
    struct call call = { COLLECTIVE_ALLTOALL, type, .count = count, .in = in, .out = out };

    return submit(comm, &call, ALL_BLOCKS, ALL_BLOCKS, request);
}

int gcoll_gather(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                 int root, gcoll_request **request)
{
    struct call call = {
        COLLECTIVE_GATHER, type, .root = root, .count = count, .in = in, .out = out
    };

    return submit(comm, &call, ONE_BLOCK, at_root(comm, root, ALL_BLOCKS), request);
}

int gcoll_scatter(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                  int root, gcoll_request **request)
{
    struct call call = { COLLECTIVE_SCATTER, type,     .root = root,
                         .count = count,     .in = in, .out = out };

    return submit(comm, &call, at_root(comm, root, ALL_BLOCKS), ONE_BLOCK, request);
}

int gcoll_send(gcoll_comm *comm, const void *buf, size_t count, gcoll_type type, int peer, int tag,
               gcoll_request **request)
{
    struct call call = {
        COLLECTIVE_SEND, type, .root = peer, .tag = tag, .count = count, .in = buf
    };

    return submit(comm, &call, peer == GCOLL_RANK_NONE ? UNUSED : ONE_BLOCK, UNUSED, request);
}

int gcoll_recv(gcoll_comm *comm, void *buf, size_t count, gcoll_type type, int peer, int tag,
               gcoll_request **request)
{
    struct call call = {
        COLLECTIVE_RECV, type, .root = peer, .tag = tag, .count = count, .out = buf
    };

    return submit(comm, &call, UNUSED, peer == GCOLL_RANK_NONE ? UNUSED : ONE_BLOCK, request);
}

/* Finds how far the blocks reach, and raises the call's count to the largest. */
static int blocks_check(const gcoll_comm *comm, struct call *call, struct blocks blocks,
                        size_t *bytes)
{
    size_t limit = MAX_BUFFER_BYTES / type_bytes(call->type);

    if (!blocks.counts || !blocks.offsets)
        return reject(call, "an array of counts or offsets is NULL; give one with %d entries",
                      comm->size);
    *bytes = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        size_t count = blocks.counts[rank], offset = count ? blocks.offsets[rank] : 0;

        if (count > limit || offset > limit)
            return size_reject(call, count > limit ? count : offset);
        if ((offset + count) * type_bytes(call->type) > *bytes)
            *bytes = (offset + count) * type_bytes(call->type);
        if (count > call->count)
            call->count = count;
    }
    return GCOLL_OK;
}

static int overlap_check(const struct call *call, struct block_buffer in, struct block_buffer out)
{
    int found = blocks_overlap(call->in_place ? &(struct block_buffer){ 0 } : &in, &out,
                               type_bytes(call->type));

    if (found < 0)
        return fail_for_memory();
    return found ? reject(call, "%s overlaps the input or another block; check the offsets",
                          "a block of the output")
                 : GCOLL_OK;
}

int gcoll_allgatherv(gcoll_comm *comm, const void *in, void *out, const size_t *counts,
                     const size_t *offsets, gcoll_type type, gcoll_request **request)
{
    struct call call = { COLLECTIVE_ALLGATHERV, type, .in = in, .out = out,
                         .out_blocks = { counts, offsets } };
    size_t out_bytes;
    int result;

    if ((result = kind_check(comm, &call)) < 0 ||
        (result = blocks_check(comm, &call, call.out_blocks, &out_bytes)) < 0 ||
        (result = buffers_check(&call, counts[comm->rank] * type_bytes(type), out_bytes)) < 0)
        return result;
    in_place_detect(&call, offsets[comm->rank] * type_bytes(type), true, false);
    struct block_buffer own = {
        in, { counts + comm->rank, &(size_t){ 0 } }, 1, counts[comm->rank] * type_bytes(type)
    };

    result = overlap_check(&call, own,
                           (struct block_buffer){ out, call.out_blocks, comm->size, out_bytes });
    return result < 0 ? result : buffers_submit(comm, &call, own.bytes, out_bytes, request);
}

int gcoll_alltoallv(gcoll_comm *comm, const void *in, const size_t *in_counts,
                    const size_t *in_offsets, void *out, const size_t *out_counts,
                    const size_t *out_offsets, gcoll_type type, gcoll_request **request)
{
    struct call call = { COLLECTIVE_ALLTOALLV,
                         type,
                         .in_place = in && in == out,
                         .in = in,
                         .out = out,
                         .in_blocks = { in_counts, in_offsets },
                         .out_blocks = { out_counts, out_offsets } };
    size_t in_bytes, out_bytes;
    int result;

    if ((result = kind_check(comm, &call)) < 0 ||
        (result = blocks_check(comm, &call, call.in_blocks, &in_bytes)) < 0 ||
        (result = blocks_check(comm, &call, call.out_blocks, &out_bytes)) < 0 ||
        (result = buffers_check(&call, in_bytes, out_bytes)) < 0)
        return result;
    if (in_counts[comm->rank] != out_counts[comm->rank])
        return reject(&call, "this rank sends itself %zu elements and expects %zu; make them equal",
                      in_counts[comm->rank], out_counts[comm->rank]);
    if (call.in_place && (memcmp(in_counts, out_counts, comm->size * sizeof(size_t)) != 0 ||
                          memcmp(in_offsets, out_offsets, comm->size * sizeof(size_t)) != 0))
        return reject(&call, "in place, %s must equal the output's; or use two buffers",
                      "the input's counts and offsets");
    result = overlap_check(&call, (struct block_buffer){ in, call.in_blocks, comm->size, in_bytes },
                           (struct block_buffer){ out, call.out_blocks, comm->size, out_bytes });
    return result < 0 ? result : buffers_submit(comm, &call, in_bytes, out_bytes, request);
}
