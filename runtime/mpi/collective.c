/* Decides whether gcoll takes a collective call, lays out its buffers, and makes gcoll's call. */
#include "mpi/collective.h"

#include "mpi/library.h"
#include "mpi/poll.h"
#include "mpi/world.h"

enum use {
    UNUSED,
    ONE_BLOCK,
    ALL_BLOCKS
};

/* How a collective uses its buffers. At the root, each has its larger use. */
static const struct form {
    enum use in, out;
    bool is_rooted, reduces;
} forms[CALL_OTHER] = {
    [CALL_BARRIER] = { UNUSED, UNUSED, false, false },
    [CALL_BCAST] = { UNUSED, ONE_BLOCK, .is_rooted = true },
    [CALL_REDUCE] = { ONE_BLOCK, ONE_BLOCK, .is_rooted = true, .reduces = true },
    [CALL_ALLREDUCE] = { ONE_BLOCK, ONE_BLOCK, .reduces = true },
    [CALL_REDUCE_SCATTER_BLOCK] = { ALL_BLOCKS, ONE_BLOCK, .reduces = true },
    [CALL_ALLGATHER] = { ONE_BLOCK, ALL_BLOCKS, false, false },
    [CALL_ALLGATHERV] = { ONE_BLOCK, ALL_BLOCKS, false, false },
    [CALL_ALLTOALL] = { ALL_BLOCKS, ALL_BLOCKS, false, false },
    [CALL_ALLTOALLV] = { ALL_BLOCKS, ALL_BLOCKS, false, false },
    [CALL_GATHER] = { ONE_BLOCK, ALL_BLOCKS, .is_rooted = true },
    [CALL_SCATTER] = { ALL_BLOCKS, ONE_BLOCK, .is_rooted = true },
};

static bool operation_is_at_root(const struct operation *operation)
{
    return operation->root == operation->communicator->rank;
}

static bool is_selected(enum mpi_collective collective)
{
    return library.selection >> collective & 1;
}

static bool ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Arguments that MPI ignores may be junk, so their buffers stay closed. */
static int buffers_open(struct operation *operation, const struct mpi_call *call)
{
    enum use in = forms[call->collective].in, out = forms[call->collective].out;
    const int blocks[] = { 0, 1, operation->communicator->size };
    const struct operand *source = &call->in, *target = &call->out;
    bool is_at_root = operation_is_at_root(operation);
    int result = MPI_SUCCESS;

    if (call->collective == CALL_SCATTER) {
        in = is_at_root ? in : UNUSED;
        /* In place, gcoll may write the root's block back, and MPI's input may be read-only. */
        operation->keeps_output = is_at_root && call->out.memory == abi.in_place;
        target = operation->keeps_output ? source : target;
    } else if (call->collective == CALL_BCAST) {
        operation->keeps_output = is_at_root;
    } else if ((call->collective == CALL_REDUCE || call->collective == CALL_GATHER) &&
               !is_at_root) {
        out = UNUSED;
    } else if (call->in.memory == abi.in_place && call->collective == CALL_REDUCE_SCATTER_BLOCK) {
        /* In place, gcoll would write to this rank's block, where MPI writes to the first. */
        source = &call->out;
    } else if (call->in.memory == abi.in_place) {
        in = UNUSED;
    }
    if (in != UNUSED)
        result = buffer_open(&operation->in, source, blocks[in]);
    if (out != UNUSED && result == MPI_SUCCESS)
        result = buffer_open(&operation->out, target, blocks[out]);
    if (result == MPI_SUCCESS && ranges_overlap(operation->in.data, operation->in.bytes,
                                                operation->out.data, operation->out.bytes))
        result = buffer_stage(&operation->out);
    return result;
}

static size_t own_block_bytes(const struct operation *operation, const struct buffer *buffer)
{
    return buffer->counts ? buffer->counts[operation->communicator->rank] : buffer->block_bytes;
}

static int elements_choose(struct operation *operation, const struct mpi_call *call)
{
    const struct buffer *in = &operation->in, *out = &operation->out,
                        *used = out->blocks ? out : in;
    size_t element_bytes = 1;

    operation->type = GCOLL_UINT8;
    if (!used->blocks)
        return MPI_SUCCESS;
    if (forms[call->collective].reduces &&
        !reduction_translate(used->basic, handle_clean(call->op), &operation->type, &operation->op,
                             &element_bytes))
        return LEFT_TO_MPI;
    operation->count = own_block_bytes(operation, used) >> __builtin_ctzll(element_bytes);
    /* gcoll has one count for both, and would read or write beyond the smaller. */
    if (in->blocks && own_block_bytes(operation, in) != own_block_bytes(operation, used))
        return abi.error_truncate;
    return MPI_SUCCESS;
}

void operation_close(struct operation *operation)
{
    buffer_close(&operation->in);
    buffer_close(&operation->out);
}

int operation_open(struct operation *operation, const struct mpi_call *call)
{
    const struct form *form = &forms[call->collective];

    if (!is_selected(call->collective) ||
        (form->reduces && !basic_type_find(handle_clean(call->out.type))))
        return LEFT_TO_MPI;
    int result = communicator_get(call->comm, &operation->communicator);

    if (result != MPI_SUCCESS)
        return result;
    if (form->is_rooted && (call->root < 0 || call->root >= operation->communicator->size))
        return LEFT_TO_MPI;
    operation->collective = call->collective;
    operation->root = call->root;
    operation->keeps_output = false;
    buffer_init(&operation->in);
    buffer_init(&operation->out);
    if ((result = buffers_open(operation, call)) == MPI_SUCCESS &&
        (result = elements_choose(operation, call)) == MPI_SUCCESS)
        return MPI_SUCCESS;
    operation_close(operation);
    return result == LEFT_TO_MPI ? result : communicator_raise(operation->communicator, result);
}

int operation_pack(const struct operation *operation)
{
    const struct buffer *in = &operation->in, *out = &operation->out;
    const struct communicator *communicator = operation->communicator;

    if (in->is_staged)
        return buffer_pack(in, 0, in->blocks, communicator->handle);
    /* Without an input of its own, the output holds it. */
    if (!out->is_staged || in->blocks)
        return MPI_SUCCESS;
    switch (operation->collective) {
    case CALL_BCAST:
    case CALL_SCATTER:
        return operation_is_at_root(operation) ? buffer_pack(out, 0, 1, communicator->handle)
                                               : MPI_SUCCESS;
    case CALL_ALLGATHER:
    case CALL_ALLGATHERV:
    case CALL_GATHER:
        return buffer_pack(out, communicator->rank, 1, communicator->handle);
    default:
        return buffer_pack(out, 0, out->blocks, communicator->handle);
    }
}

int operation_unpack(const struct operation *operation)
{
    if (!operation->out.is_staged || operation->keeps_output)
        return MPI_SUCCESS;
    return buffer_unpack(&operation->out, operation->communicator->handle);
}

int operation_submit(const struct operation *operation, gcoll_request **request)
{
    const struct buffer *in = &operation->in, *out = &operation->out;
    gcoll_comm *comm = operation->communicator->own;
    gcoll_type type = operation->type;
    size_t count = operation->count;
    int root = operation->root;

    /* In place, gcoll takes the one buffer as both. It ignores one that only the root uses. */
    in = in->blocks ? in : out;
    out = out->blocks ? out : in;
    switch (operation->collective) {
    case CALL_BCAST:
        return gcoll_broadcast(comm, out->data, count, type, root, request);
    case CALL_REDUCE:
        return gcoll_reduce(comm, in->data, operation->out.data, count, type, operation->op, root,
                            request);
    case CALL_ALLREDUCE:
        return gcoll_allreduce(comm, in->data, out->data, count, type, operation->op, request);
    case CALL_REDUCE_SCATTER_BLOCK:
        return gcoll_reduce_scatter(comm, in->data, out->data, count, type, operation->op, request);
    case CALL_ALLGATHER:
        return gcoll_allgather(comm, in->data, out->data, count, type, request);
    case CALL_ALLGATHERV:
        return gcoll_allgatherv(comm, in->data, out->data, out->counts, out->offsets, type,
                                request);
    case CALL_ALLTOALL:
        return gcoll_alltoall(comm, in->data, out->data, count, type, request);
    case CALL_ALLTOALLV:
        return gcoll_alltoallv(comm, in->data, in->counts, in->offsets, out->data, out->counts,
                               out->offsets, type, request);
    case CALL_GATHER:
        return gcoll_gather(comm, in->data, operation->out.data, count, type, root, request);
    case CALL_SCATTER:
        return gcoll_scatter(comm, operation->in.data, out->data, count, type, root, request);
    default:
        return gcoll_barrier(comm, request);
    }
}

int collective_leave(enum mpi_collective collective)
{
    world_count(collective, false);
    return LEFT_TO_MPI;
}

/* Flattened, because the calls between these small functions would cost a short collective. */
__attribute__((flatten, noinline)) int collective_run(const struct mpi_call *call)
{
    struct operation operation;
    int result = operation_open(&operation, call);

    world_count(call->collective, result != LEFT_TO_MPI);
    if (result != MPI_SUCCESS)
        return result;
    if ((result = operation_pack(&operation)) == MPI_SUCCESS) {
        struct communicator *communicator = operation.communicator;
        int outcome = operation_submit(&operation, NULL);

        poll_mpi_now_and_then();
        result = outcome < 0
                     ? communicator_raise(communicator, communicator_error(communicator, outcome))
                     : operation_unpack(&operation);
    }
    operation_close(&operation);
    return result;
}

__attribute__((flatten)) int allreduce_run(void *in, void *out, int64_t count, mpi_handle type,
                                           mpi_handle op, mpi_handle comm)
{
    const struct basic_type *basic = basic_type_find(handle_clean(type));
    struct communicator *communicator = communicator_find(comm);
    uintptr_t bytes = basic && count > 0 && count <= INT32_MAX ? count * basic->bytes : 0;
    bool is_in_place = in == abi.in_place;
    size_t element_bytes;
    gcoll_type own_type;
    gcoll_op own_op;

    if (!communicator || !bytes || !in || !out || out == abi.in_place ||
        (!is_in_place && ranges_overlap(in, bytes, out, bytes)) || !is_selected(CALL_ALLREDUCE) ||
        !reduction_translate(basic, handle_clean(op), &own_type, &own_op, &element_bytes))
        return collective_run(&(struct mpi_call){ CALL_ALLREDUCE, comm,
                                                  .in = { in, type, .count = count },
                                                  .out = { out, type, .count = count }, .op = op });
    int outcome = gcoll_allreduce(communicator->own, is_in_place ? out : in, out,
                                  bytes >> __builtin_ctzll(element_bytes), own_type, own_op, NULL);

    world_count(CALL_ALLREDUCE, true);
    poll_mpi_now_and_then();
    return outcome < 0 ? communicator_raise(communicator, communicator_error(communicator, outcome))
                       : MPI_SUCCESS;
}
