/* Inputs are small whole numbers, so that a float32 sum is exact in any order. */
#include "workload.h"
#include "process.h"

#include <stdio.h>
#include <string.h>

/* A prime, so that data moved by a power of two never looks right. */
enum {
    PERIOD = 1021
};

const struct collective_shape collective_shapes[COLLECTIVE_COUNT] = {
    [BARRIER] = { .name = "barrier" },
    [BROADCAST] = { .name = "broadcast", .rooted = true },
    [REDUCE] = { .name = "reduce", .rooted = true },
    [ALLREDUCE] = { .name = "allreduce" },
    [REDUCE_SCATTER] = { .name = "reduce_scatter", .in_blocks = true },
    [ALLGATHER] = { .name = "allgather", .out_blocks = true },
    [ALLTOALL] = { .name = "alltoall", .in_blocks = true, .out_blocks = true },
    [GATHER] = { .name = "gather", .rooted = true, .out_blocks = true },
    [SCATTER] = { .name = "scatter", .rooted = true, .in_blocks = true },
};

static size_t fills;

struct call workload_parse(const char *text)
{
    char name[32];
    size_t bytes;

    if (sscanf(text, "%31[a-z_]:%zu", name, &bytes) == 2 && bytes % sizeof(float) == 0) {
        for (enum collective collective = 0; collective < COLLECTIVE_COUNT; collective++) {
            if (strcmp(name, collective_shapes[collective].name) == 0)
                return (struct call){ .collective = collective, .count = bytes / sizeof(float) };
        }
    }
    die("a case is COLLECTIVE:BYTES, where BYTES is a multiple of 4");
}

size_t workload_in_count(const struct call *call)
{
    return call->count * (collective_shapes[call->collective].in_blocks ? backend_size() : 1);
}

size_t workload_out_count(const struct call *call)
{
    return call->count * (collective_shapes[call->collective].out_blocks ? backend_size() : 1);
}

/* The sum of element `index` over `ranks` ranks, from `first` on. */
static float input_sum(int first, int ranks, size_t index)
{
    int rank_sum = ranks * first + ranks * (ranks - 1) / 2;

    return (float)(ranks * (int)(1 + (index + fills) % PERIOD) + rank_sum * PERIOD);
}

void workload_fill(const struct call *call)
{
    size_t in_count = workload_in_count(call), out_count = workload_out_count(call);
    int rank = backend_rank();
    bool is_source = call->collective == BROADCAST && rank == call->root;

    fills++;
    for (size_t i = 0; i < in_count; i++)
        call->in[i] = input_sum(rank, 1, i);
    for (size_t i = 0; i < out_count && call->out != call->in; i++)
        call->out[i] = is_source ? call->in[i] : -1;
}

static void check_block(const struct call *call, int block, int first, int ranks)
{
    const struct collective_shape *shape = &collective_shapes[call->collective];
    const float *out = call->out + block * call->count;
    size_t offset = shape->in_blocks ? backend_rank() * call->count : 0;

    for (size_t i = 0; i < call->count; i++) {
        float expected = input_sum(first, ranks, offset + i);

        if (out[i] != expected) {
            fprintf(stderr, "%s of %zu floats, rank %d, block %d: element %zu is %g, not %g\n",
                    shape->name, call->count, backend_rank(), block, i, out[i], expected);
            die("wrong result");
        }
    }
}

void workload_check(const struct call *call)
{
    enum collective collective = call->collective;
    bool root_only = collective == REDUCE || collective == GATHER;

    if (collective == BARRIER || (root_only && backend_rank() != call->root))
        return;
    if (collective_shapes[collective].out_blocks) {
        for (int source = 0; source < backend_size(); source++)
            check_block(call, source, source, 1);
    } else if (collective == BROADCAST || collective == SCATTER) {
        check_block(call, 0, call->root, 1);
    } else {
        check_block(call, 0, 0, backend_size());
    }
}
