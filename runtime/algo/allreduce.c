/* Allreduce by recursive doubling, halving and doubling, a ring, or a double tree. The four differ
 * only in what happens between nodes. Before that, each node reduces the segment onto one or a few
 * of its ranks, a part each. Afterwards those ranks share their results within the node. */
#include "algo/algorithm.h"
#include "algo/parts.h"
#include "algo/tree.h"

/* A smaller part is not worth a message of its own between nodes. */
enum {
    MIN_PART_BYTES = 16 << 10,
    MAX_PARTS = 256
};

typedef void across_function(struct schedule *schedule, struct group group, struct span source,
                             struct span result);

static struct phase *vector_phase_add(struct schedule *schedule, round_function *round, int rounds,
                                      struct group group, struct span source, struct span result)
{
    struct phase *phase = schedule_add(schedule, round, rounds, group);

    phase->source = source;
    phase->partial = partial_span(schedule->shape, result);
    phase->result = result;
    return phase;
}

/* The doubling algorithms work on a power of two, the core. A member beyond it hands its data to
 * one inside in an extra first round, and gets the result in an extra last one. */
struct core {
    int size, levels;
    int step; /* the round's number within the core's own rounds */
};

static int core_rounds(int size, int rounds_per_level)
{
    return rounds_per_level * log2_down(size) + (size & (size - 1) ? 2 : 0);
}

/* Where a member's data is, in a round that reduces. */
static struct span core_held(const struct phase *phase, const struct core *core, int member)
{
    return core->step > 0 || (member ^ core->size) < phase->group.size ? phase->partial
                                                                       : phase->source;
}

static struct span core_target(const struct phase *phase, const struct core *core)
{
    return core->step == core->levels - 1 ? phase->result : phase->partial;
}

/* Does the extra rounds. True if round `k` is the core's and the caller is in the core. */
static bool core_enter(const struct phase *phase, int k, struct round *round, struct core *core)
{
    int me = phase->group.index, levels = log2_down(phase->group.size), size = 1 << levels;
    bool folds = size < phase->group.size, has_twin = (me ^ size) < phase->group.size;

    *core = (struct core){ size, levels, k - folds };
    if (!folds || (k > 0 && k < phase->rounds - 1))
        return me < size;
    if (me >= size && k == 0)
        phase_send(phase, round, me - size, k, phase->source);
    else if (me >= size)
        phase_recv(phase, round, me - size, k, phase->result);
    else if (has_twin && k == 0)
        phase_recv_reduce(phase, round, me + size, k, phase->partial, phase->source,
                          phase->source.buffer);
    else if (has_twin)
        phase_send(phase, round, me + size, k, phase->result);
    return false;
}

static void recursive_doubling_round(const struct phase *phase, int k, struct round *round)
{
    struct core core;

    if (!core_enter(phase, k, round, &core))
        return;
    struct span held = core_held(phase, &core, phase->group.index);
    int partner = phase->group.index ^ 1 << core.step;

    phase_send(phase, round, partner, k, held);
    phase_recv_reduce(phase, round, partner, k, core_target(phase, &core), held,
                      core_held(phase, &core, partner).buffer);
}

static void recursive_doubling_add(struct schedule *schedule, struct group group,
                                   struct span source, struct span result)
{
    vector_phase_add(schedule, recursive_doubling_round, core_rounds(group.size, 1), group, source,
                     result);
}

/* A reduce-scatter by recursive halving, then an allgather by recursive doubling. */
static void halving_doubling_round(const struct phase *phase, int k, struct round *round)
{
    struct core core;

    if (!core_enter(phase, k, round, &core))
        return;
    bool halving = core.step < core.levels;
    int distance = halving ? core.size >> (core.step + 1) : 1 << (core.step - core.levels);
    int partner = phase->group.index ^ distance;
    int mine = phase->group.index & -distance, theirs = partner & -distance;
    struct span held = core_held(phase, &core, phase->group.index);

    if (halving) {
        phase_send(phase, round, partner, k, span_parts(held, theirs, distance, core.size));
        phase_recv_reduce(phase, round, partner, k,
                          span_parts(core_target(phase, &core), mine, distance, core.size),
                          span_parts(held, mine, distance, core.size),
                          core_held(phase, &core, partner).buffer);
    } else {
        phase_send(phase, round, partner, k, span_parts(phase->result, mine, distance, core.size));
        phase_recv(phase, round, partner, k,
                   span_parts(phase->result, theirs, distance, core.size));
    }
}

static void halving_doubling_add(struct schedule *schedule, struct group group, struct span source,
                                 struct span result)
{
    vector_phase_add(schedule, halving_doubling_round, core_rounds(group.size, 2), group, source,
                     result);
}

static void ring_round(const struct phase *phase, int k, struct round *round)
{
    int n = phase->group.size, me = phase->group.index;
    int leaving = wrap(me - k, n), arriving = wrap(me - k - 1, n);
    struct span held = k == 0 ? phase->source : k < n - 1 ? phase->partial : phase->result;
    struct span target = span_parts(k < n - 2 ? phase->partial : phase->result, arriving, 1, n);

    phase_send(phase, round, me + 1, k, span_parts(held, leaving, 1, n));
    if (k < n - 1)
        phase_recv_reduce(phase, round, me - 1, k, target,
                          span_parts(phase->source, arriving, 1, n), held.buffer);
    else
        phase_recv(phase, round, me - 1, k, target);
}

static void ring_add(struct schedule *schedule, struct group group, struct span source,
                     struct span result)
{
    vector_phase_add(schedule, ring_round, 2 * (group.size - 1), group, source, result);
}

/* Segments alternate between two trees, and a member is a leaf in one of them. */
static void double_tree_add(struct schedule *schedule, struct group group, struct span source,
                            struct span result)
{
    int root = (int)(schedule->segment.index % 2);

    tree_reduce_add(schedule, group, TREE_BINARY, root, source,
                    partial_span(schedule->shape, result), result);
    tree_broadcast_add(schedule, group, TREE_BINARY, root, result);
}

static void plan_with_leader(struct schedule *schedule, across_function *across, struct span source,
                             struct span result, int rotation)
{
    const struct layout *layout = schedule->shape->layout;
    struct group node = group_node(layout, rotation);
    struct span partial = partial_span(schedule->shape, result);

    tree_reduce_add(schedule, node, TREE_IN_NODE, 0, source, partial, partial);
    across(schedule, group_across(layout, rotation), partial, result);
    tree_broadcast_add(schedule, node, TREE_IN_NODE, 0, result);
}

static void plan_with_parts(struct schedule *schedule, across_function *across, struct span source,
                            struct span result, int rotation, int parts)
{
    const struct layout *layout = schedule->shape->layout;
    struct group node = group_node(layout, rotation);
    int part = node.index < parts ? node.index : 0;
    struct span mine = span_parts(result, part, 1, parts);
    struct span partial = partial_span(schedule->shape, mine);

    parts_reduce_add(schedule, node, parts, partial,
                     schedule->shape->partial_bytes ? (source.count + parts - 1) / parts : 0);
    across(schedule, group_across(layout, rotation + part), partial, mine);
    parts_share_add(schedule, node, parts);
}

static void copy_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    round_copy(round, phase->result, phase->source);
}

static int most_parts(const struct layout *layout)
{
    return int_min(int_min(layout->min_local, layout->leaders), MAX_PARTS);
}

/* Each segment takes the next ranks of the node, or the next of those that may lead. */
static int parts_rotation(const struct schedule *schedule, int parts)
{
    const struct layout *layout = schedule->shape->layout;
    int rotation = segment_rotation(schedule);

    return layout->leaders == layout->max_local ? rotation * parts % layout->leaders
                                                : rotation % (layout->leaders / parts) * parts;
}

static void plan(struct schedule *schedule, across_function *across, int pieces)
{
    const struct layout *layout = schedule->shape->layout;
    struct span source = vector_span(&schedule->segment, BUFFER_IN);
    struct span result = vector_span(&schedule->segment, BUFFER_OUT);
    size_t worth = source.count * schedule->shape->element_bytes / MIN_PART_BYTES / pieces;
    int parts = int_min(worth < MAX_PARTS ? (int)worth : MAX_PARTS, most_parts(layout));

    if (layout->size == 1)
        vector_phase_add(schedule, copy_round, 1, group_all(layout, 0), source, result);
    else if (layout->max_local == 1)
        across(schedule, group_all(layout, 0), source, result);
    else if (parts <= 1)
        plan_with_leader(schedule, across, source, result, segment_rotation(schedule));
    else
        plan_with_parts(schedule, across, source, result, parts_rotation(schedule, parts), parts);
}

/* Scratch for the largest part. A segment that is too short for a part on every rank has fewer
 * parts, each less than twice the minimum size. */
static size_t partial_scratch(const struct shape *shape, size_t count, int pieces)
{
    const struct layout *layout = shape->layout;

    size_t share = count / most_parts(layout) + 1;
    size_t few = 2 * (size_t)MIN_PART_BYTES * pieces / shape->element_bytes + 1;
    size_t part = share > few ? share : few;

    return (shape_keeps_partials(shape) ? part < count ? part : count : 0) +
           (layout->networked && count * shape->element_bytes >= 2 * (size_t)MIN_PART_BYTES
                ? parts_scratch(shape, count)
                : 0);
}

static size_t whole_scratch(const struct shape *shape, size_t count)
{
    return partial_scratch(shape, count, 1);
}

static size_t halving_scratch(const struct shape *shape, size_t count)
{
    return partial_scratch(shape, count, 2);
}

static size_t ring_scratch(const struct shape *shape, size_t count)
{
    return partial_scratch(shape, count, shape->layout->nodes);
}

/* Two nodes have so few rounds that short segments, which start the network early, are better. */
static size_t part_per_rank(const struct layout *layout, int pieces)
{
    return layout->nodes > 2 ? (size_t)MIN_PART_BYTES * pieces * most_parts(layout) : 0;
}

static int piece_per_node(const struct layout *layout)
{
    return layout->nodes;
}

static int two_pieces(const struct layout *layout)
{
    (void)layout;
    return 2;
}

static void recursive_doubling_plan(struct schedule *schedule)
{
    plan(schedule, recursive_doubling_add, 1);
}

static void halving_doubling_plan(struct schedule *schedule)
{
    plan(schedule, halving_doubling_add, 2);
}

static void ring_plan(struct schedule *schedule)
{
    plan(schedule, ring_add, schedule->shape->layout->nodes);
}

static void double_tree_plan(struct schedule *schedule)
{
    plan(schedule, double_tree_add, 1);
}

const struct algorithm allreduce_recursive_doubling = {
    .collective = COLLECTIVE_ALLREDUCE,
    .name = "recursive-doubling",
    .plan = recursive_doubling_plan,
    .scratch = whole_scratch,
    .full_segment = part_per_rank,
};

const struct algorithm allreduce_halving_doubling = {
    .collective = COLLECTIVE_ALLREDUCE,
    .name = "halving-doubling",
    .plan = halving_doubling_plan,
    .scratch = halving_scratch,
    .full_segment = part_per_rank,
    .pieces = two_pieces,
};

const struct algorithm allreduce_ring = {
    .collective = COLLECTIVE_ALLREDUCE,
    .name = "ring",
    .plan = ring_plan,
    .scratch = ring_scratch,
    .full_segment = part_per_rank,
    .pieces = piece_per_node,
};

const struct algorithm allreduce_double_tree = {
    .collective = COLLECTIVE_ALLREDUCE,
    .name = "double-tree",
    .plan = double_tree_plan,
    .scratch = whole_scratch,
    .full_segment = part_per_rank,
};
