/* Allgather, reduce-scatter, gather and scatter in a logarithmic number of rounds between nodes.
 *
 * Scratch has a slot for every rank, node by node, beginning with the caller's own node. The slots
 * of consecutive nodes are thus one span, whatever the layout. One rank of each node, its leader,
 * exchanges them with the other nodes. */
#include "algo/algorithm.h"
#include "algo/blocks_move.h"
#include "algo/tree.h"

/* The first slot of the node that is `distance` nodes on from the caller's. */
static int slot_of_node(const struct layout *layout, int distance)
{
    int own = layout->node, node = own + distance;

    if (node > layout->nodes)
        return layout->size + layout->node_start[node - layout->nodes] - layout->node_start[own];
    return layout->node_start[node] - layout->node_start[own];
}

static struct span slots(const struct phase *phase, int first, int count)
{
    return scratch_span(first * phase->segment.count, count * phase->segment.count);
}

static struct span node_slots(const struct phase *phase, int distance, int nodes)
{
    int first = slot_of_node(phase->group.layout, distance);

    return slots(phase, first, slot_of_node(phase->group.layout, distance + nodes) - first);
}

static struct span block_in_slot(const struct phase *phase, enum buffer buffer, int slot)
{
    const struct layout *layout = phase->group.layout;
    int position = wrap(layout->node_start[layout->node] + slot, layout->size);

    return block_span(phase->shape, &phase->segment, buffer, layout_rank_at(layout, position));
}

static void all_move(const struct phase *phase, enum buffer buffer, struct round *round)
{
    const struct layout *layout = phase->group.layout;
    int own = layout->node_start[layout->node];
    size_t slot = phase->segment.count;
    size_t used =
        blocks_move(phase, round, buffer, (struct positions){ own, layout->size - own }, 0, slot);

    blocks_move(phase, round, buffer, (struct positions){ 0, own }, used, slot);
}

static void pack_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    all_move(phase, BUFFER_IN, round);
}

static void unpack_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    all_move(phase, BUFFER_OUT, round);
}

/* A block of allgatherv may be shorter than its slot. */
static struct span member_slot(const struct phase *phase, int member)
{
    int slot = layout_local(phase->group.layout, group_rank(&phase->group, member));

    return span_range(slots(phase, slot, 1), 0, block_in_slot(phase, BUFFER_OUT, slot).count);
}

static void node_gather_round(const struct phase *phase, int k, struct round *round)
{
    struct span own = own_block_span(phase->shape, &phase->segment, BUFFER_IN);

    if (phase->group.index > 0) {
        block_send(phase, round, 0, k, own);
        return;
    }
    round_copy(round, member_slot(phase, 0), own);
    for (int member = 1; member < phase->group.size; member++)
        block_recv(phase, round, member, k, member_slot(phase, member));
}

static void node_scatter_round(const struct phase *phase, int k, struct round *round)
{
    struct span own = own_block_span(phase->shape, &phase->segment, BUFFER_OUT);

    if (phase->group.index > 0) {
        phase_recv_scratch(phase, round, 0, k, own);
        return;
    }
    for (int member = 1; member < phase->group.size; member++)
        phase_send(phase, round, member, k, member_slot(phase, member));
    round_copy(round, own, member_slot(phase, 0));
}

/* Bruck's allgather: what a leader holds doubles in every round. */
static void doubling_round(const struct phase *phase, int k, struct round *round)
{
    int distance = 1 << k, nodes = int_min(distance, phase->group.size - distance);
    int me = phase->group.index;

    phase_send(phase, round, me - distance, k, node_slots(phase, 0, nodes));
    phase_recv(phase, round, me + distance, k, node_slots(phase, distance, nodes));
}

/* Bruck's allgather run backwards, reducing on the way. */
static void halving_round(const struct phase *phase, int k, struct round *round)
{
    int distance = 1 << (phase->rounds - 1 - k);
    int nodes = int_min(distance, phase->group.size - distance), me = phase->group.index;
    struct span kept = node_slots(phase, 0, nodes);

    phase_send(phase, round, me + distance, k, node_slots(phase, distance, nodes));
    phase_recv_reduce(phase, round, me - distance, k, kept, kept, BUFFER_SCRATCH);
}

/* The edges of a binomial tree at one level, which carry whole subtrees. */
static void binomial_level(const struct phase *phase, int level, bool upward, struct round *round)
{
    int n = phase->group.size, me = phase->group.index, distance = 1 << level;
    int depth = wrap(me - phase->root, n), remainder = depth % (2 * distance);

    if (remainder == distance) {
        struct span subtree = node_slots(phase, 0, int_min(distance, n - depth));

        (upward ? phase_send : phase_recv)(phase, round, me - distance, level, subtree);
    } else if (remainder == 0 && depth + distance < n) {
        struct span subtree = node_slots(phase, distance, int_min(distance, n - depth - distance));

        (upward ? phase_recv : phase_send)(phase, round, me + distance, level, subtree);
    }
}

static void binomial_gather_round(const struct phase *phase, int k, struct round *round)
{
    binomial_level(phase, k, true, round);
}

/* The root has all its data from the start, so it sends to all its children at once. */
static void binomial_scatter_round(const struct phase *phase, int k, struct round *round)
{
    bool is_root = phase->group.index == phase->root;

    for (int level = phase->rounds - 1; level >= 0; level--)
        if (k == (is_root ? 0 : phase->rounds - 1 - level))
            binomial_level(phase, level, false, round);
}

static size_t slot_per_rank(const struct shape *shape, size_t count)
{
    return shape->layout->size * count;
}

static void allgather_plan(struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    int rotation = segment_rotation(schedule);
    struct group node = group_node(layout, rotation);
    struct span all = scratch_span(0, slot_per_rank(schedule->shape, schedule->segment.count));

    schedule_add(schedule, node_gather_round, 1, node);
    schedule_add(schedule, doubling_round, log2_up(layout->nodes), group_across(layout, rotation));
    tree_broadcast_add(schedule, node, TREE_IN_NODE, 0, all);
    schedule_add(schedule, unpack_round, 1, node);
}

static void reduce_scatter_plan(struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    int rotation = segment_rotation(schedule);
    struct group node = group_node(layout, rotation);
    struct span all = scratch_span(0, slot_per_rank(schedule->shape, schedule->segment.count));

    schedule_add(schedule, pack_round, 1, node);
    tree_reduce_add(schedule, node, TREE_IN_NODE, 0, all, all, all);
    schedule_add(schedule, halving_round, log2_up(layout->nodes), group_across(layout, rotation));
    schedule_add(schedule, node_scatter_round, 1, node);
}

static void binomial_add(struct schedule *schedule, round_function *round, int rotation)
{
    const struct layout *layout = schedule->shape->layout;

    schedule_add(schedule, round, log2_up(layout->nodes), group_across(layout, rotation))->root =
        layout_node_of(layout, schedule->shape->root);
}

static void gather_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    int rotation = layout_local(shape->layout, shape->root);
    struct group node = group_node(shape->layout, rotation);

    schedule_add(schedule, node_gather_round, 1, node);
    binomial_add(schedule, binomial_gather_round, rotation);
    schedule_add(schedule, unpack_round, shape->layout->rank == shape->root, node);
}

static void scatter_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    int rotation = layout_local(shape->layout, shape->root);
    struct group node = group_node(shape->layout, rotation);

    schedule_add(schedule, pack_round, shape->layout->rank == shape->root, node);
    binomial_add(schedule, binomial_scatter_round, rotation);
    root_check_add(&schedule->phases[schedule->count - 1]);
    schedule_add(schedule, node_scatter_round, 1, node);
}

const struct algorithm allgather_logarithmic = {
    .collective = COLLECTIVE_ALLGATHER,
    .name = "logarithmic",
    .plan = allgather_plan,
    .scratch = slot_per_rank,
};

const struct algorithm reduce_scatter_logarithmic = {
    .collective = COLLECTIVE_REDUCE_SCATTER,
    .name = "logarithmic",
    .plan = reduce_scatter_plan,
    .scratch = slot_per_rank,
};

const struct algorithm gather_logarithmic = {
    .collective = COLLECTIVE_GATHER,
    .name = "logarithmic",
    .plan = gather_plan,
    .scratch = slot_per_rank,
};

const struct algorithm scatter_logarithmic = {
    .collective = COLLECTIVE_SCATTER,
    .name = "logarithmic",
    .plan = scatter_plan,
    .scratch = slot_per_rank,
};
