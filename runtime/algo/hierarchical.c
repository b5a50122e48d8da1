/* Algorithms for many ranks within one node, which follow its hierarchy of caches, NUMA nodes and
 * sockets. Short data goes through one tree, and long data through a tree for each part.
 *
 * Between nodes, the other algorithms do the same on each node. So there each of these is another
 * name for one of them. */
#include "algo/algorithm.h"
#include "algo/parts.h"
#include "algo/tree.h"

enum {
    MIN_PART_BYTES = 8 << 10,
    FULL_PART_BYTES = 32 << 10,
    MAX_PARTS = 256,
    /* Up to this size, blocks go to one rank, which shares them as one message. */
    COLLECTED_BYTES = 32 << 10,
    MAX_TRANSPOSED_RANKS = 64,
};

static bool defers(struct schedule *schedule, const struct algorithm *other)
{
    const struct layout *layout = schedule->shape->layout;

    if (layout->networked || layout->size <= 2)
        other->plan(schedule);
    return layout->networked || layout->size <= 2;
}

static void copy_round(const struct phase *phase, int k, struct round *round)
{
    (void)k;
    round_copy(round, phase->result, phase->source);
}

static void copy_add(struct schedule *schedule, struct group group, bool takes_part, struct span to,
                     struct span from)
{
    struct phase *phase = schedule_add(schedule, copy_round, takes_part, group);

    phase->result = to;
    phase->source = from;
}

static int parts_for(const struct shape *shape, size_t count)
{
    size_t worth = count * shape->element_bytes / MIN_PART_BYTES;

    return int_min(worth < MAX_PARTS ? (int)worth : MAX_PARTS, shape->layout->size);
}

static size_t part_count(const struct shape *shape, size_t count)
{
    int parts = parts_for(shape, count);

    return parts > 1 ? (count + parts - 1) / parts : count;
}

static void allreduce_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    struct group all = group_all(shape->layout, 0);
    struct span result = vector_span(&schedule->segment, BUFFER_OUT);
    int parts = parts_for(shape, result.count);

    if (defers(schedule, &allreduce_halving_doubling))
        return;
    if (parts <= 1) {
        tree_reduce_add(schedule, all, TREE_IN_NODE, 0, vector_span(&schedule->segment, BUFFER_IN),
                        partial_span(shape, result), result);
        tree_broadcast_add(schedule, all, TREE_IN_NODE, 0, result);
        return;
    }
    struct span own = span_parts(result, all.index % parts, 1, parts);

    parts_reduce_add(schedule, all, parts, partial_span(shape, own),
                     shape->partial_bytes ? part_count(shape, result.count) : 0);
    if (shape->partial_bytes)
        copy_add(schedule, all, all.index < parts, own, partial_span(shape, own));
    parts_share_add(schedule, all, parts);
}

static void broadcast_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;

    if (!defers(schedule, &broadcast_knomial))
        root_check_add(tree_broadcast_add(schedule, group_all(shape->layout, 0), TREE_IN_NODE,
                                          shape->root,
                                          vector_span(&schedule->segment, BUFFER_OUT)));
}

/* The owners give their parts to the root. */
static void parts_gather_round(const struct phase *phase, int k, struct round *round)
{
    int me = phase->group.index, parts = phase->width;

    if (me != phase->root) {
        phase_send(phase, round, phase->root, k, phase->partial);
        return;
    }
    if (me < parts)
        round_copy(round, span_parts(phase->result, me, 1, parts), phase->partial);
    for (int owner = 0; owner < parts; owner++)
        if (owner != me)
            phase_recv_scratch(phase, round, owner, k, span_parts(phase->result, owner, 1, parts));
}

static void reduce_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    struct group all = group_all(shape->layout, 0);
    struct span result = vector_span(&schedule->segment, BUFFER_OUT);
    int parts = parts_for(shape, result.count);

    if (defers(schedule, &reduce_knomial))
        return;
    if (parts <= 1) {
        tree_reduce_add(schedule, all, TREE_IN_NODE, shape->root,
                        vector_span(&schedule->segment, BUFFER_IN), scratch_span(0, result.count),
                        result);
        return;
    }
    struct span own = scratch_span(0, span_parts(result, all.index % parts, 1, parts).count);

    parts_reduce_add(schedule, all, parts, own, part_count(shape, result.count));
    struct phase *phase = schedule_add(schedule, parts_gather_round,
                                       all.index < parts || all.index == shape->root, all);

    phase->root = shape->root;
    phase->width = parts;
    phase->partial = own;
    phase->result = result;
}

static void collect_round(const struct phase *phase, int k, struct round *round)
{
    if (phase->group.index > 0)
        phase_send(phase, round, 0, k, own_block_span(phase->shape, &phase->segment, BUFFER_IN));
    for (int rank = 1; rank < phase->group.size && phase->group.index == 0; rank++)
        phase_recv(phase, round, rank, k,
                   block_span(phase->shape, &phase->segment, BUFFER_OUT, rank));
}

static void allgather_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    struct group all = group_all(shape->layout, 0);
    struct span whole = { BUFFER_OUT, 0, shape->count * all.size };
    bool collects = !shape->out.counts && schedule->segment.count == shape->count &&
                    whole.count * shape->element_bytes <= COLLECTED_BYTES;

    if (defers(schedule, &allgather_ring))
        return;
    copy_add(schedule, all, !collects || all.index == 0,
             block_span(shape, &schedule->segment, BUFFER_OUT, all.index),
             own_block_span(shape, &schedule->segment, BUFFER_IN));
    if (collects) {
        schedule_add(schedule, collect_round, 1, all);
        tree_broadcast_add(schedule, all, TREE_IN_NODE, 0, whole);
    } else {
        parts_share_add(schedule, all, all.size);
    }
}

static void reduce_scatter_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;
    struct group all = group_all(shape->layout, 0);
    struct span own = own_block_span(shape, &schedule->segment, BUFFER_OUT);

    if (defers(schedule, &reduce_scatter_ring))
        return;
    parts_reduce_add(schedule, all, all.size, partial_span(shape, own),
                     shape->partial_bytes ? own.count : 0);
    if (shape->partial_bytes)
        copy_add(schedule, all, true, own, partial_span(shape, own));
}

/* Scratch has rows of a block for each rank: a rank's own, and on rank 0 all that come and go. */
static struct span row_at(const struct phase *phase, int row)
{
    size_t count = phase->segment.count * phase->group.size;

    return scratch_span(row * count, count);
}

static struct span row_block(const struct phase *phase, int row, int rank)
{
    return span_range(row_at(phase, row), rank * phase->segment.count, phase->segment.count);
}

static void transpose_round(const struct phase *phase, int k, struct round *round)
{
    int n = phase->group.size, me = phase->group.index;

    for (int rank = 0; rank < n && k != 1; rank++) {
        struct span block =
            block_span(phase->shape, &phase->segment, k ? BUFFER_OUT : BUFFER_IN, rank);

        if (k == 0)
            round_copy(round, row_block(phase, 0, rank), block);
        else
            round_copy(round, block, row_block(phase, n, rank));
    }
    if (me > 0 && k == 0) {
        phase_send(phase, round, 0, 0, row_at(phase, 0));
        phase_recv(phase, round, 0, 1, row_at(phase, n));
    }
    for (int rank = 0; rank < n && me == 0 && k < 2; rank++) {
        for (int from = 0; from < n && k == 1; from++)
            round_copy(round, row_block(phase, n + rank, from), row_block(phase, from, rank));
        if (rank > 0 && k == 0)
            phase_recv(phase, round, rank, 0, row_at(phase, rank));
        else if (rank > 0)
            phase_send(phase, round, rank, 1, row_at(phase, n + rank));
    }
}

bool alltoall_transposes(const struct shape *shape)
{
    return !shape->layout->networked && !shape->in.counts &&
           shape->layout->size <= MAX_TRANSPOSED_RANKS;
}

/* Rank 0 sorts all blocks, which takes two turns of ranks that share CPUs. */
static void alltoall_plan(struct schedule *schedule)
{
    if (alltoall_transposes(schedule->shape))
        schedule_add(schedule, transpose_round, 3, group_all(schedule->shape->layout, 0));
    else
        alltoall_pairwise.plan(schedule);
}

static size_t alltoall_scratch(const struct shape *shape, size_t count)
{
    return alltoall_transposes(shape) ? 2 * count * shape->layout->size * shape->layout->size : 0;
}

/* A short last segment has fewer parts, each less than twice the minimum size. */
static size_t vector_scratch(const struct shape *shape, size_t count, bool keeps_part)
{
    size_t part = part_count(shape, count),
           few = 2 * (size_t)MIN_PART_BYTES / shape->element_bytes + 1;

    part = part > few ? part : few < count ? few : count;
    return (keeps_part ? part : 0) +
           (parts_for(shape, count) > 1 ? parts_scratch(shape, count) : 0);
}

static size_t allreduce_scratch(const struct shape *shape, size_t count)
{
    return shape->layout->networked ? allreduce_halving_doubling.scratch(shape, count)
                                    : vector_scratch(shape, count, shape_keeps_partials(shape));
}

static size_t reduce_scratch(const struct shape *shape, size_t count)
{
    return shape->layout->networked ? reduce_knomial.scratch(shape, count)
                                    : vector_scratch(shape, count, true);
}

static size_t reduce_scatter_scratch(const struct shape *shape, size_t count)
{
    if (shape->layout->networked || shape->layout->size <= 2)
        return reduce_scatter_ring.scratch(shape, count);
    return (shape->partial_bytes ? count : 0) + parts_scratch(shape, count * shape->layout->size);
}

static size_t part_per_rank(const struct layout *layout, int pieces)
{
    (void)pieces;
    return layout->networked ? 0 : (size_t)FULL_PART_BYTES * int_min(layout->size, MAX_PARTS);
}

const struct algorithm allreduce_hierarchical = {
    .collective = COLLECTIVE_ALLREDUCE,
    .name = "hierarchical",
    .plan = allreduce_plan,
    .scratch = allreduce_scratch,
    .full_segment = part_per_rank,
};

const struct algorithm broadcast_hierarchical = {
    .collective = COLLECTIVE_BROADCAST,
    .name = "hierarchical",
    .plan = broadcast_plan,
};

const struct algorithm reduce_hierarchical = {
    .collective = COLLECTIVE_REDUCE,
    .name = "hierarchical",
    .plan = reduce_plan,
    .scratch = reduce_scratch,
    .full_segment = part_per_rank,
};

const struct algorithm allgather_hierarchical = {
    .collective = COLLECTIVE_ALLGATHER,
    .name = "hierarchical",
    .plan = allgather_plan,
};

const struct algorithm reduce_scatter_hierarchical = {
    .collective = COLLECTIVE_REDUCE_SCATTER,
    .name = "hierarchical",
    .plan = reduce_scatter_plan,
    .scratch = reduce_scatter_scratch,
};

const struct algorithm alltoall_hierarchical = {
    .collective = COLLECTIVE_ALLTOALL,
    .name = "hierarchical",
    .plan = alltoall_plan,
    .scratch = alltoall_scratch,
};
