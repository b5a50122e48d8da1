/* Runs each named collective, or all, on the world with blocks of each given size, and checks every
 * element. Rooted collectives change their root each time.
 *
 * usage: every_collective NAME|all BYTES... */
#include <stdint.h>
#include <string.h>

#include "check.h"

static gcoll_comm *world;
static int me, size, root;
static size_t count, *counts[2], *offsets;
static uint32_t *in, *out;

static uint32_t value(int from, int to, size_t index)
{
    return (uint32_t)from * 2654435761U + (uint32_t)to * 40503U + (uint32_t)index * 97U + 1;
}

static void block_check(int block, size_t length, int from, int to)
{
    for (size_t i = 0; i < count; i++)
        CHECK(out[block * count + i] == (i < length ? value(from, to, i) : 0));
}

static void sum_check(int to)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = 0;

        for (int from = 0; from < size; from++)
            sum += value(from, to, i);
        CHECK(out[i] == sum);
    }
}

static void barrier(void)
{
    OK(gcoll_barrier(world, NULL));
}

static void broadcast(void)
{
    if (me == root)
        memcpy(out, in, count * sizeof(*in));
    OK(gcoll_broadcast(world, out, count, GCOLL_UINT32, root, NULL));
    block_check(0, count, root, 0);
}

static void reduce(void)
{
    OK(gcoll_reduce(world, in, out, count, GCOLL_UINT32, GCOLL_SUM, root, NULL));
    if (me == root)
        sum_check(0);
}

static void allreduce(void)
{
    OK(gcoll_allreduce(world, in, out, count, GCOLL_UINT32, GCOLL_SUM, NULL));
    sum_check(0);
}

static void reduce_scatter(void)
{
    OK(gcoll_reduce_scatter(world, in, out, count, GCOLL_UINT32, GCOLL_SUM, NULL));
    sum_check(me);
}

static void allgather(void)
{
    OK(gcoll_allgather(world, in, out, count, GCOLL_UINT32, NULL));
    for (int from = 0; from < size; from++)
        block_check(from, count, from, 0);
}

static void alltoall(void)
{
    OK(gcoll_alltoall(world, in, out, count, GCOLL_UINT32, NULL));
    for (int from = 0; from < size; from++)
        block_check(from, count, from, me);
}

static void gather(void)
{
    OK(gcoll_gather(world, in, out, count, GCOLL_UINT32, root, NULL));
    for (int from = 0; from < size && me == root; from++)
        block_check(from, count, from, 0);
}

static void scatter(void)
{
    OK(gcoll_scatter(world, in, out, count, GCOLL_UINT32, root, NULL));
    block_check(0, count, root, me);
}

static size_t uneven_count(int from, int to)
{
    return (value(from, to, 0) >> 8) % (count + 1);
}

static void allgatherv(void)
{
    for (int from = 0; from < size; from++)
        counts[0][from] = uneven_count(from, 0);
    OK(gcoll_allgatherv(world, in, out, counts[0], offsets, GCOLL_UINT32, NULL));
    for (int from = 0; from < size; from++)
        block_check(from, counts[0][from], from, 0);
}

static void alltoallv(void)
{
    for (int peer = 0; peer < size; peer++) {
        counts[0][peer] = uneven_count(me, peer);
        counts[1][peer] = uneven_count(peer, me);
    }
    OK(gcoll_alltoallv(world, in, counts[0], offsets, out, counts[1], offsets, GCOLL_UINT32, NULL));
    for (int from = 0; from < size; from++)
        block_check(from, counts[1][from], from, me);
}

static const struct {
    const char *name;
    void (*run)(void);
} collectives[] = {
    { "barrier", barrier },       { "broadcast", broadcast }, { "reduce", reduce },
    { "allreduce", allreduce },   { "allgather", allgather }, { "reduce_scatter", reduce_scatter },
    { "alltoall", alltoall },     { "gather", gather },       { "scatter", scatter },
    { "allgatherv", allgatherv }, { "alltoallv", alltoallv },
};

static int size_run(const char *name)
{
    size_t bytes = size * count * sizeof(*in);
    int runs = 0;

    in = zeroed(bytes);
    out = zeroed(bytes);
    for (int to = 0; to < size; to++) {
        offsets[to] = to * count;
        for (size_t i = 0; i < count; i++)
            in[to * count + i] = value(me, to, i);
    }
    for (size_t i = 0; i < sizeof(collectives) / sizeof(collectives[0]); i++) {
        if (strcmp(name, "all") != 0 && strcmp(name, collectives[i].name) != 0)
            continue;
        memset(out, 0, bytes);
        root = (root + 37) % size;
        collectives[i].run();
        runs++;
    }
    free(in);
    free(out);
    return runs;
}

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    world = comm_named("world");
    me = gcoll_rank(world);
    size = gcoll_size(world);
    counts[0] = zeroed(size * sizeof(size_t));
    counts[1] = zeroed(size * sizeof(size_t));
    offsets = zeroed(size * sizeof(size_t));
    for (int i = 2; i < argc; i++) {
        count = strtoul(argv[i], NULL, 10) / sizeof(*in);
        CHECK(size_run(argv[1]) > 0);
    }
    printf("rank %d of %d is right\n", me, size);
    return EXIT_SUCCESS;
}
