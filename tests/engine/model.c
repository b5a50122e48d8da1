/* Makes calls through the public API, and checks their results. */
#include "tests/engine/model.h"

#include <stdio.h>

#include "util/bits.h"

#define UNWRITTEN UINT32_C(0xdeadbeef)

/* A rank's input is `scale * pattern(i) + shift`, which never overflows. So is a sum of inputs. */
struct line {
    uint64_t scale, shift;
};

static struct line line_of(const struct operation *operation, int run, int rank)
{
    uint64_t hash = id_derive(id_derive(operation->salt, run), rank);

    return (struct line){ .scale = 1 + hash % 4096, .shift = hash >> 36 };
}

static uint64_t line_at(struct line line, size_t index)
{
    return line.scale * ((uint32_t)index * UINT32_C(0x9e3779b1) >> 16) + line.shift;
}

/* Blocks are `count` apart, so shorter ones leave gaps. */
static size_t block_count(const struct operation *operation, int from, int to)
{
    if (operation->collective != COLLECTIVE_ALLGATHERV &&
        operation->collective != COLLECTIVE_ALLTOALLV)
        return operation->count;
    int pair = from * WORLD_MAX_RANKS + (operation->collective == COLLECTIVE_ALLTOALLV ? to : 0);

    return operation->count * (id_derive(operation->salt, pair) % 4) / 3;
}

void operation_allocate(struct operation *operation)
{
    enum collective kind = operation->collective;
    size_t one = kind == COLLECTIVE_BARRIER ? 0 : operation->count;
    size_t all = one * gcoll_size(operation->comm);
    bool is_root = operation->root == gcoll_rank(operation->comm);
    bool all_to_all = kind == COLLECTIVE_ALLTOALL || kind == COLLECTIVE_ALLTOALLV;

    operation->in_count = all_to_all || kind == COLLECTIVE_REDUCE_SCATTER ? all : one;
    operation->out_count =
        all_to_all || kind == COLLECTIVE_ALLGATHER || kind == COLLECTIVE_ALLGATHERV ? all : one;
    if (kind == COLLECTIVE_SCATTER)
        operation->in_count = is_root ? all : 0;
    if (kind == COLLECTIVE_RECV || (kind == COLLECTIVE_BROADCAST && !is_root))
        operation->in_count = 0;
    if (kind == COLLECTIVE_GATHER)
        operation->out_count = is_root ? all : 0;
    if (kind == COLLECTIVE_SEND || (kind == COLLECTIVE_REDUCE && !is_root))
        operation->out_count = 0;
    operation->in_place =
        kind == COLLECTIVE_BROADCAST ||
        (operation->in_place && kind >= COLLECTIVE_REDUCE && kind <= COLLECTIVE_SCATTER &&
         operation->in_count && operation->out_count);
    size_t own = one * gcoll_rank(operation->comm);

    if (!operation->in_place) {
        operation->in = zeroed(operation->in_count, sizeof(uint32_t));
        operation->out = zeroed(operation->out_count, sizeof(uint32_t));
    } else if (operation->in_count > operation->out_count) {
        operation->in = zeroed(operation->in_count, sizeof(uint32_t));
        operation->out = operation->in + own;
    } else {
        operation->out = zeroed(operation->out_count, sizeof(uint32_t));
        operation->in = operation->out + (operation->out_count > one && !all_to_all ? own : 0);
    }
}

void operation_free(struct operation *operation)
{
    if (!operation->in_place)
        free(operation->in);
    free(operation->in_place && operation->in < operation->out ? operation->in : operation->out);
}

static void elements_mark(uint32_t *elements, size_t count)
{
    for (size_t i = 0; i < count; i++)
        elements[i] = UNWRITTEN;
}

void operation_fill(struct operation *operation, int run)
{
    struct line own = line_of(operation, run, gcoll_rank(operation->comm));

    elements_mark(operation->out, operation->out_count);
    for (size_t i = 0; i < operation->in_count; i++)
        operation->in[i] = (uint32_t)line_at(own, i);
}

static int uneven_call(const struct operation *operation, gcoll_request **request)
{
    size_t sent[WORLD_MAX_RANKS], received[WORLD_MAX_RANKS], offsets[WORLD_MAX_RANKS];
    gcoll_comm *comm = operation->comm;

    for (int rank = 0; rank < gcoll_size(comm); rank++) {
        sent[rank] = block_count(operation, gcoll_rank(comm), rank);
        received[rank] = block_count(operation, rank, gcoll_rank(comm));
        offsets[rank] = rank * operation->count;
    }
    if (operation->collective == COLLECTIVE_ALLGATHERV)
        return gcoll_allgatherv(comm, operation->in, operation->out, received, offsets,
                                GCOLL_UINT32, request);
    return gcoll_alltoallv(comm, operation->in, sent, offsets, operation->out, received, offsets,
                           GCOLL_UINT32, request);
}

int operation_call(struct operation *operation, bool prepares)
{
    gcoll_request **request = prepares ? &operation->request : NULL;
    gcoll_comm *comm = operation->comm;
    uint32_t *in = operation->in, *out = operation->out;
    size_t count = operation->count;
    gcoll_op op = operation->averages ? GCOLL_AVG : GCOLL_SUM;
    int root = operation->root;

    switch (operation->collective) {
    case COLLECTIVE_BARRIER:
        return gcoll_barrier(comm, request);
    case COLLECTIVE_BROADCAST:
        return gcoll_broadcast(comm, out, count, GCOLL_UINT32, root, request);
    case COLLECTIVE_REDUCE:
        return gcoll_reduce(comm, in, out, count, GCOLL_UINT32, op, root, request);
    case COLLECTIVE_ALLREDUCE:
        return gcoll_allreduce(comm, in, out, count, GCOLL_UINT32, op, request);
    case COLLECTIVE_REDUCE_SCATTER:
        return gcoll_reduce_scatter(comm, in, out, count, GCOLL_UINT32, op, request);
    case COLLECTIVE_ALLGATHER:
        return gcoll_allgather(comm, in, out, count, GCOLL_UINT32, request);
    case COLLECTIVE_ALLTOALL:
        return gcoll_alltoall(comm, in, out, count, GCOLL_UINT32, request);
    case COLLECTIVE_GATHER:
        return gcoll_gather(comm, in, out, count, GCOLL_UINT32, root, request);
    case COLLECTIVE_SCATTER:
        return gcoll_scatter(comm, in, out, count, GCOLL_UINT32, root, request);
    case COLLECTIVE_SEND:
        return gcoll_send(comm, in, count, GCOLL_UINT32, root, operation->tag, request);
    case COLLECTIVE_RECV:
        return gcoll_recv(comm, out, count, GCOLL_UINT32, root, operation->tag, request);
    default:
        return uneven_call(operation, request);
    }
}

static void element_reject(const struct operation *operation, const uint32_t *element,
                           uint32_t expected)
{
    bool is_output = element >= operation->out && element < operation->out + operation->out_count;

    fprintf(stderr, "%s of %zu on '%s': element %td of the %s is %#x, and should be %#x\n",
            collective_name(operation->collective), operation->count, operation->comm->name,
            element - (is_output ? operation->out : operation->in), is_output ? "output" : "input",
            *element, expected);
    abort();
}

static inline void element_check(const struct operation *operation, const uint32_t *element,
                                 uint32_t expected)
{
    if (*element != expected)
        element_reject(operation, element, expected);
}

static struct line lines_sum(const struct operation *operation, int run)
{
    struct line sum = { 0 };

    for (int rank = 0; rank < gcoll_size(operation->comm); rank++) {
        sum.scale += line_of(operation, run, rank).scale;
        sum.shift += line_of(operation, run, rank).shift;
    }
    return sum;
}

void operation_check(const struct operation *operation, int run)
{
    enum collective kind = operation->collective;
    int own = gcoll_rank(operation->comm);
    bool from_root =
        kind == COLLECTIVE_BROADCAST || kind == COLLECTIVE_SCATTER || kind == COLLECTIVE_RECV;
    bool gets_own_block = kind == COLLECTIVE_REDUCE_SCATTER || kind == COLLECTIVE_SCATTER ||
                          kind == COLLECTIVE_ALLTOALL || kind == COLLECTIVE_ALLTOALLV;
    size_t count = operation->count, first = gets_own_block ? own * count : 0;
    int divisor = collective_reduces(kind) && operation->averages ? gcoll_size(operation->comm) : 1;

    for (int block = 0; block * count < operation->out_count; block++) {
        struct line line = collective_reduces(kind)
                               ? lines_sum(operation, run)
                               : line_of(operation, run, from_root ? operation->root : block);
        size_t written = block_count(operation, block, own);

        for (size_t i = 0; i < count; i++) {
            uint64_t value = line_at(line, first + i);

            if (divisor > 1)
                value /= divisor;
            element_check(operation, &operation->out[block * count + i],
                          i < written ? (uint32_t)value : UNWRITTEN);
        }
    }
    struct line input = line_of(operation, run, own);

    for (size_t i = 0; i < operation->in_count && !operation->in_place; i++)
        element_check(operation, &operation->in[i], (uint32_t)line_at(input, i));
}

void operation_seal(struct operation *operation)
{
    elements_mark(operation->in, operation->in_count);
    elements_mark(operation->out, operation->out_count);
}

void operation_check_seal(const struct operation *operation)
{
    for (size_t i = 0; i < operation->in_count; i++)
        element_check(operation, &operation->in[i], UNWRITTEN);
    for (size_t i = 0; i < operation->out_count; i++)
        element_check(operation, &operation->out[i], UNWRITTEN);
}
