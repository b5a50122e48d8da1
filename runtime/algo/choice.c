/* The built-in rules that select an algorithm, and the sizing of segments and scratch. */
#include "algo/choice.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    /* Messages within a node are sized to stay in cache; between nodes or through the kernel, to
     * repay a system call. */
    NODE_MESSAGE_BYTES = 32 << 10,
    NETWORK_MESSAGE_BYTES = 256 << 10,
    NODE_EXECUTORS = 2,
    NETWORK_EXECUTORS = 4,
    OVERSUBSCRIBED_EXECUTORS = 2,
    MAX_SEGMENT_BYTES = 32 << 20,
    SCRATCH_BYTES = 4 << 20,  /* over all executors */
    BUNDLED_HEAD_BYTES = 256, /* of each block of an alltoallv, in the first segment */
    ALL_HEADS_BYTES = 1 << 20,
    /* A shorter share of each block costs more in bookkeeping than in copying. */
    SHORT_SEGMENT_BYTES = 256,
    SHORTEST_SEGMENT_BYTES = 32,
};

static size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static int executors_of(const struct layout *layout)
{
    return layout->networked ? NETWORK_EXECUTORS : NODE_EXECUTORS;
}

/* Whether the algorithm has the scratch for segments of `bytes`. */
static bool scratch_holds(const struct shape *shape, const struct algorithm *algorithm,
                          size_t bytes)
{
    size_t count = (bytes + shape->element_bytes - 1) / shape->element_bytes;

    return algorithm->scratch(shape, count) * scratch_element_bytes(shape) <= SCRATCH_BYTES;
}

/* Whether every rank may have a link to every rank of the other nodes. */
static bool pairs_fit(const struct layout *layout)
{
    return !layout->networked ||
           (long)layout->max_local * (layout->size - layout->min_local) <= layout->pair_budget;
}

/* A ring cuts each rank's part of a segment into a message for each node. These must be worth
 * sending, also if partial results have to fit in an executor's scratch. */
static bool ring_fits(const struct shape *shape)
{
    const struct layout *layout = shape->layout;
    size_t message = SCRATCH_BYTES / executors_of(layout) / layout->nodes;

    return allreduce_ring.full_segment(layout, layout->nodes) <= MAX_SEGMENT_BYTES &&
           (!shape_keeps_partials(shape) || message >= 32 * KIB);
}

static const struct algorithm *allreduce_choose(const struct shape *shape, size_t bytes)
{
    const struct layout *layout = shape->layout;
    size_t per_node = bytes / layout->nodes;

    /* A pair makes one exchange, unless that crosses a network or just overflows the cache. */
    if (layout->size == 2 &&
        (layout->networked ? bytes < 128 * KIB : bytes < 4 * MIB || bytes >= 8 * MIB))
        return &allreduce_recursive_doubling;
    if (bytes <= (layout->networked ? 32 * KIB : 4 * KIB))
        return &allreduce_recursive_doubling;
    if (per_node >= (layout->networked ? 64 * KIB : 16 * KIB) && ring_fits(shape))
        return &allreduce_ring;
    /* Halving and doubling pays twice for the members beyond a power of two. */
    if (layout->nodes & (layout->nodes - 1) && bytes >= MIB)
        return &allreduce_double_tree;
    return &allreduce_halving_doubling;
}

static const struct algorithm *alltoall_choose(const struct shape *shape, size_t bytes)
{
    const struct layout *layout = shape->layout;
    size_t bundle = bytes * layout->max_local * layout->max_local;
    int nodes_per_leader = layout->nodes / layout->min_local;
    size_t segment =
        size_min(bytes, shape->in.counts ? SHORTEST_SEGMENT_BYTES : SHORT_SEGMENT_BYTES);
    bool nodes_fit = !layout->networked || layout->nodes - 1 <= layout->pair_budget;

    if (nodes_per_leader > 2 * PEER_WINDOW && bundle <= KIB &&
        scratch_holds(shape, &alltoall_bruck, segment))
        return &alltoall_bruck;
    if (!nodes_fit &&
        scratch_holds(shape, &alltoall_bruck, size_min(bytes, SHORTEST_SEGMENT_BYTES)))
        return &alltoall_bruck;
    if (layout->max_local == 1 || bytes > 8 * KIB)
        return pairs_fit(layout) ? &alltoall_pairwise : &alltoall_relayed;
    return (long)layout->leaders * (layout->nodes - 1) <= layout->pair_budget &&
                   (pairs_fit(layout) || !shape->in.counts) &&
                   scratch_holds(shape, &alltoall_aggregated, segment)
               ? &alltoall_aggregated
               : &alltoall_relayed;
}

/* For allgather, reduce-scatter, gather and scatter. */
static const struct algorithm *blocks_choose(const struct shape *shape, size_t bytes,
                                             const struct algorithm *logarithmic,
                                             const struct algorithm *relayed,
                                             const struct algorithm *large)
{
    const struct layout *layout = shape->layout;

    if (layout->networked ? layout->size <= 2 || bytes > 16 * KIB
                          : layout->size <= PEER_WINDOW || bytes > KIB)
        return large;
    return scratch_holds(shape, logarithmic, size_min(bytes, SHORT_SEGMENT_BYTES)) ? logarithmic
                                                                                   : relayed;
}

/* For the collectives that have such an algorithm. Where each rank has a core, short blocks are
 * better doubled or halved by all ranks than collected by one. */
static const struct algorithm *hierarchical_choose(const struct shape *shape, size_t bytes,
                                                   bool oversubscribed)
{
    if (shape->layout->networked || shape->layout->size <= (oversubscribed ? 2 : FEW_RANKS) ||
        shape->on_device ||
        (shape->collective > COLLECTIVE_ALLREDUCE && bytes <= KIB && !oversubscribed))
        return NULL;
    /* A root with many children would keep the CPU from the first of them. */
    if (shape->collective == COLLECTIVE_BROADCAST && oversubscribed && bytes <= 4 * KIB)
        return NULL;
    if (collective_family(shape->collective) == COLLECTIVE_ALLTOALL &&
        (!oversubscribed || !alltoall_transposes(shape) || bytes * shape->layout->size > 2 * KIB))
        return NULL;
    return algorithm_find(shape->collective, allreduce_hierarchical.name);
}

static const struct algorithm *built_in_choose(const struct shape *shape, size_t bytes)
{
    const struct layout *layout = shape->layout;
    bool few = layout->size <= (layout->networked ? 2 : PEER_WINDOW);
    /* A chain is worth filling once there are more segments than hops. Among a few nodes it also
     * takes no longer than a root that sends to each in turn. */
    bool long_enough = bytes / layout->nodes >= NETWORK_MESSAGE_BYTES ||
                       (layout->networked && layout->nodes <= 4 && bytes >= 8 * KIB);

    switch (collective_family(shape->collective)) {
    case COLLECTIVE_ALLREDUCE:
        return allreduce_choose(shape, bytes);
    case COLLECTIVE_BROADCAST:
        return long_enough ? &broadcast_pipeline : &broadcast_knomial;
    case COLLECTIVE_REDUCE:
        return long_enough ? &reduce_pipeline : &reduce_knomial;
    case COLLECTIVE_ALLGATHER:
        return blocks_choose(shape, bytes, &allgather_logarithmic, &allgather_relayed,
                             few ? &allgather_direct : &allgather_ring);
    case COLLECTIVE_REDUCE_SCATTER:
        return blocks_choose(shape, bytes, &reduce_scatter_logarithmic, &reduce_scatter_relayed,
                             few ? &reduce_scatter_direct : &reduce_scatter_ring);
    /* Any rank may be the next root, so the direct algorithms may come to connect all pairs. */
    case COLLECTIVE_GATHER:
        return blocks_choose(shape, bytes, &gather_logarithmic, &gather_relayed,
                             pairs_fit(layout) ? &gather_direct : &gather_relayed);
    case COLLECTIVE_SCATTER:
        return blocks_choose(shape, bytes, &scatter_logarithmic, &scatter_relayed,
                             pairs_fit(layout) ? &scatter_direct : &scatter_relayed);
    default:
        return alltoall_choose(shape, bytes);
    }
}

static const struct algorithm *algorithm_choose(const struct shape *shape,
                                                const struct selection *selection)
{
    /* Ranks do not know each other's counts in an alltoallv. */
    size_t bytes = shape->in.counts ? BUNDLED_HEAD_BYTES : shape->count * shape->element_bytes;

    for (int i = 0; i < selection->preference_count; i++) {
        const struct preference *preference = &selection->preferences[i];

        if (preference->algorithm->collective == collective_family(shape->collective) &&
            bytes <= preference->max_bytes)
            return preference->algorithm;
    }
    const struct algorithm *hierarchical =
        hierarchical_choose(shape, bytes, selection->oversubscribed);

    return hierarchical ? hierarchical : built_in_choose(shape, bytes);
}

static size_t segment_bytes(const struct shape *shape, const struct algorithm *algorithm,
                            const struct selection *selection)
{
    const struct layout *layout = shape->layout;
    size_t bytes =
        layout->networked || shape_suits_kernel(shape) ? NETWORK_MESSAGE_BYTES : NODE_MESSAGE_BYTES;

    /* Nothing of a pair's blocks is read twice, so only the rendezvous of each segment counts. */
    if (!layout->networked && layout->size == 2 && shape_suits_kernel(shape) &&
        shape->collective != COLLECTIVE_ALLREDUCE)
        bytes *= 4;
    /* A rank that has several rails to itself stripes each message over them. */
    if (layout->networked && selection->rails > selection->node_ranks)
        bytes *= size_min(selection->rails / selection->node_ranks, 4);
    int pieces = algorithm->pieces ? algorithm->pieces(layout) : 1;
    size_t full = algorithm->full_segment ? algorithm->full_segment(layout, pieces) : 0;

    return size_min(bytes * pieces > full ? bytes * pieces : full, MAX_SEGMENT_BYTES);
}

/* Shrinks a segment until its scratch fits an executor's share, or it is one element. */
static size_t count_within_scratch(const struct shape *shape, const struct algorithm *algorithm,
                                   size_t count, int executors)
{
    size_t room = SCRATCH_BYTES / executors / scratch_element_bytes(shape);

    while (algorithm->scratch && count > 1 && algorithm->scratch(shape, count) > room)
        count /= 2;
    return count;
}

static size_t segments_for(size_t first, size_t end, size_t count)
{
    return end > first && count > 0 ? (end - first - 1) / count + 1 : 0;
}

void choice_extend_head(struct choice *choice, const struct shape *shape, size_t end)
{
    choice->head_end = end > choice->head_count ? end : choice->head_count;
    choice->head_segments = 1 + segments_for(choice->head_count, end, choice->voted_count);
    choice->segments =
        choice->head_segments + segments_for(choice->head_end, shape->count, choice->body_count);
}

struct choice choice_cut(const struct shape *shape, const struct algorithm *algorithm,
                         size_t head_count, size_t body_count, int executors)
{
    struct choice choice = { algorithm, head_count, body_count, .executors = executors };

    /* The bundled head of an alltoallv has one size on all ranks, whatever their counts. */
    if (!shape->in.counts)
        choice.head_count = size_min(head_count, shape->count);
    choice_extend_head(&choice, shape, 0);
    if ((size_t)executors > choice.segments)
        choice.executors = (int)choice.segments;
    if (algorithm->scratch)
        choice.scratch = algorithm->scratch(shape, choice.head_count);
    return choice;
}

/* The first segment goes to every rank however sparse the call is, so it shortens as they grow. */
static size_t first_head_count(const struct shape *shape)
{
    size_t bytes = size_min(BUNDLED_HEAD_BYTES, ALL_HEADS_BYTES >> log2_up(shape->layout->size));

    return (bytes > 8 ? bytes : 8) / shape->element_bytes;
}

/* No segment can follow the first before the votes are in, so there is one executor. */
static struct choice choice_with_vote(const struct shape *shape, const struct algorithm *algorithm,
                                      size_t body)
{
    size_t voted = count_within_scratch(shape, algorithm, body, 1);
    struct choice choice =
        choice_cut(shape, algorithm, size_min(first_head_count(shape), voted), body, 1);

    choice.voted_count = voted;
    choice.scratch = algorithm->scratch(shape, voted);
    return choice;
}

struct choice choice_make(const struct shape *shape, const struct selection *selection)
{
    if (shape->collective == COLLECTIVE_SEND || shape->collective == COLLECTIVE_RECV)
        return choice_cut(shape, &point_to_point, shape->count, 1, 1);
    const struct algorithm *algorithm = algorithm_choose(shape, selection);
    int executors = executors_of(shape->layout);
    size_t body = segment_bytes(shape, algorithm, selection) / shape->element_bytes;
    bool has_bundled_head = shape->in.counts && algorithm->bundles;

    if (has_bundled_head && !pairs_fit(shape->layout))
        return choice_with_vote(shape, algorithm, body);
    size_t wanted = has_bundled_head ? first_head_count(shape) : body;
    size_t head = count_within_scratch(shape, algorithm, wanted, executors);

    /* Fewer segments in flight are better than very short ones. */
    while (executors > 1 && head * shape->element_bytes < SHORT_SEGMENT_BYTES &&
           !has_bundled_head && head < shape->count)
        head = count_within_scratch(shape, algorithm, wanted, executors /= 2);
    /* Ranks on oversubscribed CPUs overlap nothing, and more in flight only evicts the cache. */
    if (selection->oversubscribed)
        executors = int_min(executors, OVERSUBSCRIBED_EXECUTORS);
    return choice_cut(shape, algorithm, head, has_bundled_head ? body : head, executors);
}

static struct segment segment_of(const struct choice *choice, const struct shape *shape,
                                 size_t index)
{
    if (index == 0)
        return (struct segment){ 0, 0, choice->head_count, false };
    if (index < choice->head_segments) {
        size_t first = choice->head_count + (index - 1) * choice->voted_count;

        return (struct segment){ index, first,
                                 size_min(choice->voted_count, choice->head_end - first), false };
    }
    size_t first = choice->head_end + (index - choice->head_segments) * choice->body_count;

    return (struct segment){ index, first, size_min(choice->body_count, shape->count - first),
                             true };
}

void choice_plan(const struct choice *choice, const struct shape *shape, size_t segment,
                 struct schedule *schedule)
{
    schedule->shape = shape;
    schedule->segment = segment_of(choice, shape, segment);
    schedule->count = 0;
    choice->algorithm->plan(schedule);
}
