/* Ring allgather and ring reduce-scatter. The ring visits the ranks node by node, so that it enters
 * and leaves each node only once. */
#include "algo/algorithm.h"

static struct span block_behind(const struct phase *phase, enum buffer buffer, int distance)
{
    int rank = group_rank(&phase->group, phase->group.index - distance);

    return block_span(phase->shape, &phase->segment, buffer, rank);
}

static void allgather_round(const struct phase *phase, int k, struct round *round)
{
    struct span own = own_block_span(phase->shape, &phase->segment, BUFFER_IN);
    int me = phase->group.index;

    block_send(phase, round, me + 1, k, k ? block_behind(phase, BUFFER_OUT, k) : own);
    if (k == 0 && !phase->shape->in_place)
        round_copy(round, block_behind(phase, BUFFER_OUT, 0), own);
    block_recv(phase, round, me - 1, k, block_behind(phase, BUFFER_OUT, k + 1));
}

/* Partial results alternate between two blocks of scratch. */
static void reduce_scatter_round(const struct phase *phase, int k, struct round *round)
{
    size_t count = phase->segment.count;
    struct span leaving = scratch_span((k + 1) % 2 * count, count);
    struct span arriving = scratch_span(k % 2 * count, count);
    int me = phase->group.index;

    if (k == 0)
        leaving = block_behind(phase, BUFFER_IN, 1);
    if (k == phase->rounds - 1)
        arriving = own_block_span(phase->shape, &phase->segment, BUFFER_OUT);
    phase_send(phase, round, me + 1, k, leaving);
    phase_recv_reduce(phase, round, me - 1, k, arriving, block_behind(phase, BUFFER_IN, k + 2),
                      leaving.buffer);
}

static void ring_plan(struct schedule *schedule, round_function *round,
                      const struct algorithm *alone)
{
    const struct layout *layout = schedule->shape->layout;

    if (layout->size == 1)
        alone->plan(schedule);
    else
        schedule_add(schedule, round, layout->size - 1,
                     group_all(layout, segment_rotation(schedule)));
}

static void allgather_plan(struct schedule *schedule)
{
    ring_plan(schedule, allgather_round, &allgather_direct);
}

static void reduce_scatter_plan(struct schedule *schedule)
{
    ring_plan(schedule, reduce_scatter_round, &reduce_scatter_direct);
}

static size_t reduce_scatter_scratch(const struct shape *shape, size_t count)
{
    return shape->layout->size > 2 ? 2 * count : 0;
}

const struct algorithm allgather_ring = {
    .collective = COLLECTIVE_ALLGATHER,
    .name = "ring",
    .plan = allgather_plan,
};

const struct algorithm reduce_scatter_ring = {
    .collective = COLLECTIVE_REDUCE_SCATTER,
    .name = "ring",
    .plan = reduce_scatter_plan,
    .scratch = reduce_scatter_scratch,
};
