/* Broadcast and reduce, over one tree between nodes and one inside each node. The tree between
 * nodes is k-nomial or, for "pipeline", a chain. The check that ranks agree on the root is here
 * too. */
#include "algo/algorithm.h"
#include "algo/tree.h"

enum {
    RADIX = 4,
    ROOT_CHECK_LABEL = 1 << 23
};

struct stages {
    struct group node, across;
    int root_node;
    int root_index; /* the root's index in `node` if it is here but does not lead; else 0 */
};

/* The root leads its node in the first segment. */
static struct stages stages_of(const struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    int root = schedule->shape->root,
        rotation = layout_local(layout, root) + segment_rotation(schedule);
    struct stages stages = { group_node(layout, rotation), group_across(layout, rotation),
                             layout_node_of(layout, root), 0 };

    if (stages.root_node == layout->node)
        stages.root_index = wrap(-segment_rotation(schedule), stages.node.size);
    return stages;
}

/* The check shares a round with the data, which therefore does not wait for it. */
static void root_check_round(const struct phase *phase, int k, struct round *round)
{
    const struct shape *shape = phase->shape;
    const struct span nothing = { BUFFER_OUT, 0, 0 };

    if (k == 0 && shape->layout->rank == 0)
        round->send(round, shape->root, ROOT_CHECK_LABEL, &nothing);
    if (phase->inner)
        phase->inner(phase, k, round);
    if (k == 0 && shape->layout->rank == shape->root)
        round->recv(round, 0, ROOT_CHECK_LABEL, &nothing, NULL, nothing.buffer);
}

void root_check_add(struct phase *phase)
{
    int rank = phase->shape->layout->rank, root = phase->shape->root;

    if (phase->segment.index > 0 || root == 0 || (rank != 0 && rank != root))
        return;
    phase->inner = phase->rounds ? phase->round : NULL;
    phase->round = root_check_round;
    phase->rounds += phase->rounds == 0;
}

static void broadcast_plan(struct schedule *schedule, int form)
{
    const struct layout *layout = schedule->shape->layout;
    struct span span = vector_span(&schedule->segment, BUFFER_OUT);

    if (layout->max_local == 1) {
        root_check_add(
            tree_broadcast_add(schedule, group_all(layout, 0), form, schedule->shape->root, span));
        return;
    }
    struct stages h = stages_of(schedule);
    struct phase *before = tree_broadcast_add(schedule, h.node, TREE_IN_NODE, h.root_index, span);

    root_check_add(tree_broadcast_add(schedule, h.across, form, h.root_node, span));
    struct phase *after = tree_broadcast_add(schedule, h.node, TREE_IN_NODE, 0, span);

    (h.root_index ? after : before)->rounds = 0;
}

/* The leader of the root's node passes the result on. */
static void handover_round(const struct phase *phase, int k, struct round *round)
{
    if (phase->group.index == 0)
        phase_send(phase, round, phase->root, k, phase->result);
    else if (phase->group.index == phase->root)
        phase_recv_scratch(phase, round, 0, k, phase->result);
}

static void reduce_plan(struct schedule *schedule, int form)
{
    const struct shape *shape = schedule->shape;
    struct span source = vector_span(&schedule->segment, BUFFER_IN);
    struct span result = shape->layout->rank == shape->root
                             ? vector_span(&schedule->segment, BUFFER_OUT)
                             : scratch_span(0, source.count);
    struct span partial = partial_span(shape, result);

    if (shape->layout->max_local == 1) {
        tree_reduce_add(schedule, group_all(shape->layout, 0), form, shape->root, source, partial,
                        result);
        return;
    }
    struct stages h = stages_of(schedule);

    tree_reduce_add(schedule, h.node, TREE_IN_NODE, 0, source, partial, partial);
    tree_reduce_add(schedule, h.across, form, h.root_node, partial, partial, result);
    struct phase *handover = schedule_add(schedule, handover_round, h.root_index != 0, h.node);

    handover->root = h.root_index;
    handover->result = result;
}

static size_t reduce_scratch(const struct shape *shape, size_t count)
{
    return shape->layout->size > 2 ? count : 0;
}

static void broadcast_knomial_plan(struct schedule *schedule)
{
    broadcast_plan(schedule, RADIX);
}

static void broadcast_pipeline_plan(struct schedule *schedule)
{
    broadcast_plan(schedule, TREE_CHAIN);
}

static void reduce_knomial_plan(struct schedule *schedule)
{
    reduce_plan(schedule, RADIX);
}

static void reduce_pipeline_plan(struct schedule *schedule)
{
    reduce_plan(schedule, TREE_CHAIN);
}

const struct algorithm broadcast_knomial = {
    .collective = COLLECTIVE_BROADCAST,
    .name = "knomial",
    .plan = broadcast_knomial_plan,
};

const struct algorithm broadcast_pipeline = {
    .collective = COLLECTIVE_BROADCAST,
    .name = "pipeline",
    .plan = broadcast_pipeline_plan,
};

const struct algorithm reduce_knomial = {
    .collective = COLLECTIVE_REDUCE,
    .name = "knomial",
    .plan = reduce_knomial_plan,
    .scratch = reduce_scratch,
};

const struct algorithm reduce_pipeline = {
    .collective = COLLECTIVE_REDUCE,
    .name = "pipeline",
    .plan = reduce_pipeline_plan,
    .scratch = reduce_scratch,
};
