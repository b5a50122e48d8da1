/* The direct algorithms for allgather, reduce-scatter, gather and scatter, and pairwise alltoall.
 * Every block goes straight to the rank that needs it, to at most PEER_WINDOW peers in a round. */
#include "algo/algorithm.h"

static struct span member_block(const struct phase *phase, enum buffer buffer, int member)
{
    return block_span(phase->shape, &phase->segment, buffer, group_rank(&phase->group, member));
}

static struct span own_block(const struct phase *phase, enum buffer buffer)
{
    return own_block_span(phase->shape, &phase->segment, buffer);
}

/* Sends come first, so that the local copy overlaps their flight. */
static void allgather_round(const struct phase *phase, int k, struct round *round)
{
    struct window window = window_of(k, phase->group.size - 1);
    struct span own = own_block(phase, BUFFER_IN);
    int me = phase->group.index;

    for (int i = window.first; i < window.end; i++)
        block_send(phase, round, me + 1 + i, 0, own);
    if (k == 0 && !phase->shape->in_place)
        round_copy(round, member_block(phase, BUFFER_OUT, me), own);
    for (int i = window.first; i < window.end; i++)
        block_recv(phase, round, me - 1 - i, 0, member_block(phase, BUFFER_OUT, me - 1 - i));
}

static void reduce_scatter_round(const struct phase *phase, int k, struct round *round)
{
    struct window window = window_of(k, phase->group.size - 1);
    int me = phase->group.index;
    struct span own = member_block(phase, BUFFER_IN, me), result = own_block(phase, BUFFER_OUT);
    struct span partial = partial_span(phase->shape, result);

    if (phase->group.size == 1)
        round_copy(round, result, own);
    for (int i = window.first; i < window.end; i++)
        phase_send(phase, round, me + 1 + i, 0, member_block(phase, BUFFER_IN, me + 1 + i));
    for (int i = window.first; i < window.end; i++)
        phase_recv_reduce(phase, round, me - 1 - i, 0,
                          i == phase->group.size - 2 ? result : partial, i ? partial : own,
                          BUFFER_IN);
}

/* In step i, members whose indexes add up to i trade blocks. That also works in place. */
static void pairwise_round(const struct phase *phase, int k, struct round *round)
{
    struct window window = { k * phase->width, int_min((k + 1) * phase->width, phase->group.size) };
    int me = phase->group.index, own_step = wrap(2L * me, phase->group.size);

    for (int i = window.first; i < window.end; i++)
        if (i != own_step)
            block_send(phase, round, i - me, 0, member_block(phase, BUFFER_IN, i - me));
    if (own_step >= window.first && own_step < window.end && !phase->shape->in_place)
        round_copy(round, member_block(phase, BUFFER_OUT, me), member_block(phase, BUFFER_IN, me));
    for (int i = window.first; i < window.end; i++)
        if (i != own_step)
            block_recv(phase, round, i - me, 0, member_block(phase, BUFFER_OUT, i - me));
}

static void gather_round(const struct phase *phase, int k, struct round *round)
{
    struct window window = window_of(k, phase->group.size - 1);
    int me = phase->group.index;

    if (me != phase->root) {
        phase_send(phase, round, phase->root, 0, own_block(phase, BUFFER_IN));
        return;
    }
    if (k == 0)
        round_copy(round, member_block(phase, BUFFER_OUT, me), own_block(phase, BUFFER_IN));
    for (int i = window.first; i < window.end; i++)
        phase_recv(phase, round, me + 1 + i, 0, member_block(phase, BUFFER_OUT, me + 1 + i));
}

static void scatter_round(const struct phase *phase, int k, struct round *round)
{
    struct window window = window_of(k, phase->group.size - 1);
    int me = phase->group.index;

    if (me != phase->root) {
        phase_recv(phase, round, phase->root, 0, own_block(phase, BUFFER_OUT));
        return;
    }
    for (int i = window.first; i < window.end; i++)
        phase_send(phase, round, me + 1 + i, 0, member_block(phase, BUFFER_IN, me + 1 + i));
    if (k == phase->rounds - 1)
        round_copy(round, own_block(phase, BUFFER_OUT), member_block(phase, BUFFER_IN, me));
}

static struct phase *direct_add(struct schedule *schedule, round_function *round, int peers)
{
    return schedule_add(schedule, round, peers ? window_rounds(peers) : 1,
                        group_all(schedule->shape->layout, 0));
}

static void rooted_add(struct schedule *schedule, round_function *round)
{
    const struct layout *layout = schedule->shape->layout;
    int root = schedule->shape->root;

    direct_add(schedule, round, layout->rank == root ? layout->size - 1 : 1)->root =
        layout_position(layout, root);
}

static void allgather_plan(struct schedule *schedule)
{
    direct_add(schedule, allgather_round, schedule->shape->layout->size - 1);
}

static void reduce_scatter_plan(struct schedule *schedule)
{
    direct_add(schedule, reduce_scatter_round, schedule->shape->layout->size - 1);
}

static size_t reduce_scatter_scratch(const struct shape *shape, size_t count)
{
    return shape_keeps_partials(shape) ? count : 0;
}

/* In place, a block that arrives is staged until the one in its place has left. Ranks need not
 * agree on the steps in a round, because all take the steps in one order. */
static void pairwise_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    int staged = reductions_per_round(shape, schedule->segment.count) - 1;
    int steps = !shape->in_place ? PEER_WINDOW : staged < 1 ? 1 : int_min(staged, PEER_WINDOW);

    schedule_add(schedule, pairwise_round, divide_up(shape->layout->size, steps),
                 group_all(shape->layout, 0))
        ->width = steps;
}

static void gather_plan(struct schedule *schedule)
{
    rooted_add(schedule, gather_round);
}

static void scatter_plan(struct schedule *schedule)
{
    rooted_add(schedule, scatter_round);
    root_check_add(&schedule->phases[0]);
}

const struct algorithm allgather_direct = {
    .collective = COLLECTIVE_ALLGATHER,
    .name = "direct",
    .plan = allgather_plan,
};

const struct algorithm reduce_scatter_direct = {
    .collective = COLLECTIVE_REDUCE_SCATTER,
    .name = "direct",
    .plan = reduce_scatter_plan,
    .scratch = reduce_scatter_scratch,
};

const struct algorithm alltoall_pairwise = {
    .collective = COLLECTIVE_ALLTOALL,
    .name = "pairwise",
    .plan = pairwise_plan,
};

const struct algorithm gather_direct = {
    .collective = COLLECTIVE_GATHER,
    .name = "direct",
    .plan = gather_plan,
};

const struct algorithm scatter_direct = {
    .collective = COLLECTIVE_SCATTER,
    .name = "direct",
    .plan = scatter_plan,
};
