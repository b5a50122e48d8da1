/* Allgather, reduce-scatter, gather and scatter for many ranks, with scratch and links that do not
 * grow with their number.
 *
 * The blocks of one node's ranks travel as one message, a bundle, and only each node's leader talks
 * to other nodes. Scratch has room for two bundles: in each round a rank passes one on while the
 * next arrives. */
#include "algo/algorithm.h"
#include "algo/blocks_move.h"

static size_t bundle_offset(const struct phase *phase, int turn)
{
    return turn % 2 * (size_t)phase->group.layout->max_local * phase->segment.count;
}

/* The bundle of `node`, in the half of scratch whose turn it is. With a `round`, it is packed from
 * BUFFER_IN or unpacked to BUFFER_OUT. */
static struct span bundle_move(const struct phase *phase, struct round *round, enum buffer buffer,
                               int node, int turn)
{
    const struct layout *layout = phase->group.layout;
    struct positions ranks = node_positions(layout, wrap(node, layout->nodes));
    size_t offset = bundle_offset(phase, turn);

    if (!round && !phase->shape->out.counts)
        return scratch_span(offset, ranks.count * phase->segment.count);
    return scratch_span(offset, blocks_move(phase, round, buffer, ranks, offset, 0));
}

static struct span bundle_of(const struct phase *phase, int node, int turn)
{
    return bundle_move(phase, NULL, BUFFER_OUT, node, turn);
}

/* The leader collects its node's bundle, or hands it out. `width` is the bundle's turn. */
static void node_trade(const struct phase *phase, struct round *round, enum buffer buffer)
{
    const struct layout *layout = phase->group.layout;
    struct positions ranks = node_positions(layout, layout->node);
    struct span own = own_block_span(phase->shape, &phase->segment, buffer);
    size_t offset = bundle_offset(phase, phase->width);

    if (phase->group.index > 0) {
        (buffer == BUFFER_IN ? block_send : phase_recv_scratch)(phase, round, 0, 0, own);
        return;
    }
    for (int local = 0; local < ranks.count; local++) {
        int rank = layout_rank_at(layout, ranks.first + local);
        struct span place =
            scratch_span(offset, block_span(phase->shape, &phase->segment, BUFFER_OUT, rank).count);

        if (rank != layout->rank)
            (buffer == BUFFER_IN ? block_recv : phase_send)(
                phase, round, local - phase->group.rotation, 0, place);
        else
            round_copy(round, buffer == BUFFER_IN ? place : own, buffer == BUFFER_IN ? own : place);
        offset += place.count;
    }
}

static void collect_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    node_trade(phase, round, BUFFER_IN);
}

static void hand_out_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    node_trade(phase, round, BUFFER_OUT);
}

/* The same phase, among the leaders. */
static struct phase across_of(const struct phase *phase)
{
    struct phase across = *phase;

    across.group = group_across(phase->group.layout, phase->group.rotation);
    return across;
}

/* Bundles go round a ring of the leaders, and from each leader down a chain of its node. Turn t is
 * the bundle from t nodes behind. A leader has turn 0 from the start. */
static void allgather_round(const struct phase *phase, int k, struct round *round)
{
    struct phase across = across_of(phase);
    int me = phase->group.index, node = phase->group.layout->node, nodes = across.group.size;

    if (k > 0) {
        struct span leaving = bundle_of(phase, node - k + 1, k - 1);

        if (me == 0 && k < nodes)
            block_send(&across, round, node + 1, k, leaving);
        if (me + 1 < phase->group.size)
            block_send(phase, round, me + 1, k - 1, leaving);
        bundle_move(phase, round, BUFFER_OUT, node - k + 1, k - 1);
    }
    if (k < nodes && me > 0)
        block_recv(phase, round, me - 1, k, bundle_of(phase, node - k, k));
    else if (k < nodes && k > 0)
        block_recv(&across, round, node - 1, k, bundle_of(phase, node - k, k));
}

/* The allgather run backwards, reducing on the way. The node's own bundle has the last turn. */
static void reduce_scatter_round(const struct phase *phase, int k, struct round *round)
{
    struct phase across = across_of(phase);
    int me = phase->group.index, node = phase->group.layout->node, nodes = across.group.size;

    if (k > 0 && me > 0)
        phase_send(phase, round, me - 1, k - 1, bundle_of(phase, node - k, k - 1));
    else if (k > 0 && k < nodes)
        phase_send(&across, round, node + 1, k, bundle_of(phase, node - k, k - 1));
    if (k == nodes)
        return;
    struct span sum = bundle_move(phase, round, BUFFER_IN, node - k - 1, k);

    if (me + 1 < phase->group.size)
        phase_recv_reduce(phase, round, me + 1, k, sum, sum, BUFFER_SCRATCH);
    if (me == 0 && k > 0)
        phase_recv_reduce(&across, round, node - 1, k, sum, sum, BUFFER_SCRATCH);
}

/* Gather and scatter use a binomial tree of the leaders, whose subtrees are consecutive nodes. Turn
 * t is the bundle of the node that is t on from the caller's. */
struct subtree {
    int depth; /* the distance from the root's node */
    int size, parent;
};

static struct subtree subtree_of(const struct phase *phase)
{
    int nodes = phase->group.size, node = phase->group.layout->node;
    int depth = wrap(node - phase->root, nodes), reach = depth & -depth;

    return (struct subtree){ depth, depth ? int_min(reach, nodes - depth) : nodes, node - reach };
}

static int child_for(const struct phase *phase, int turn)
{
    return phase->group.index + (1 << log2_down(turn));
}

static void gather_round(const struct phase *phase, int k, struct round *round)
{
    struct subtree tree = subtree_of(phase);
    int node = phase->group.index;

    if (tree.depth == 0)
        bundle_move(phase, round, BUFFER_OUT, node + k, k);
    else
        phase_send(phase, round, tree.parent, tree.depth + k, bundle_of(phase, node + k, k));
    if (k + 1 < tree.size)
        phase_recv(phase, round, child_for(phase, k + 1), tree.depth + k + 1,
                   bundle_of(phase, node + k + 1, k + 1));
}

/* The farthest bundle comes first, so that a leader's own is the one that stays. */
static void scatter_round(const struct phase *phase, int k, struct round *round)
{
    struct subtree tree = subtree_of(phase);
    int node = phase->group.index, turn = tree.size - 1 - k;

    if (k > 0)
        phase_send(phase, round, child_for(phase, turn + 1), tree.depth + turn + 1,
                   bundle_of(phase, node + turn + 1, turn + 1));
    if (tree.depth == 0)
        bundle_move(phase, round, BUFFER_IN, node + turn, turn);
    else
        phase_recv(phase, round, tree.parent, tree.depth + turn,
                   bundle_of(phase, node + turn, turn));
}

static void allgather_plan(struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    struct group node = group_node(layout, segment_rotation(schedule));

    schedule_add(schedule, collect_round, 1, node);
    schedule_add(schedule, allgather_round, layout->nodes + 1, node);
}

static void reduce_scatter_plan(struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    struct group node = group_node(layout, segment_rotation(schedule));

    schedule_add(schedule, reduce_scatter_round, layout->nodes + 1, node);
    schedule_add(schedule, hand_out_round, 1, node)->width = layout->nodes - 1;
}

/* The root leads its node. */
static struct group rooted_node(const struct shape *shape)
{
    return group_node(shape->layout, layout_local(shape->layout, shape->root));
}

static struct phase *tree_add(struct schedule *schedule, round_function *round)
{
    const struct shape *shape = schedule->shape;
    struct phase *phase =
        schedule_add(schedule, round, 1, group_across(shape->layout, rooted_node(shape).rotation));

    phase->root = layout_node_of(shape->layout, shape->root);
    phase->rounds *= subtree_of(phase).size;
    return phase;
}

static void gather_plan(struct schedule *schedule)
{
    schedule_add(schedule, collect_round, 1, rooted_node(schedule->shape));
    tree_add(schedule, gather_round);
}

static void scatter_plan(struct schedule *schedule)
{
    root_check_add(tree_add(schedule, scatter_round));
    schedule_add(schedule, hand_out_round, 1, rooted_node(schedule->shape));
}

static size_t two_bundles(const struct shape *shape, size_t count)
{
    return 2 * (size_t)shape->layout->max_local * count;
}

const struct algorithm allgather_relayed = {
    .collective = COLLECTIVE_ALLGATHER,
    .name = "relayed",
    .plan = allgather_plan,
    .scratch = two_bundles,
};

const struct algorithm reduce_scatter_relayed = {
    .collective = COLLECTIVE_REDUCE_SCATTER,
    .name = "relayed",
    .plan = reduce_scatter_plan,
    .scratch = two_bundles,
};

const struct algorithm gather_relayed = {
    .collective = COLLECTIVE_GATHER,
    .name = "relayed",
    .plan = gather_plan,
    .scratch = two_bundles,
};

const struct algorithm scatter_relayed = {
    .collective = COLLECTIVE_SCATTER,
    .name = "relayed",
    .plan = scatter_plan,
    .scratch = two_bundles,
};
