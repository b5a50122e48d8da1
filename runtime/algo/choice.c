/* The built-in rules that select an algorithm, and the sizing of segments and scratch. */
#include "algo/choice.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    /* Messages within a node are sized to stay in cache; between nodes, to repay a system call. */
    NODE_MESSAGE_BYTES = 32 << 10,
    NETWORK_MESSAGE_BYTES = 256 << 10,
    NODE_EXECUTORS = 2,
    NETWORK_EXECUTORS = 4,
    OVERSUBSCRIBED_EXECUTORS = 2,
    MAX_SEGMENT_BYTES = 32 << 20,
    SCRATCH_BYTES = 4 << 20,  /* over all executors */
    BUNDLED_HEAD_BYTES = 256, /* of each block of an alltoallv */
};

static size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static int executors_of(const struct layout *layout)
{
    return layout->networked ? NETWORK_EXECUTORS : NODE_EXECUTORS;
}

/* A ring cuts the partial results that fit in an executor's scratch into a message for each node.
 */
static bool ring_fits_scratch(const struct shape *shape)
{
    const struct layout *layout = shape->layout;
    size_t message = SCRATCH_BYTES / executors_of(layout) / layout->nodes;

    return !shape_keeps_partials(shape) || message >= 32 * KIB;
}

static const struct algorithm *allreduce_choose(const struct shape *shape, size_t bytes)
{
    const struct layout *layout = shape->layout;
    size_t per_node = bytes / layout->nodes;

    /* For a pair, one exchange wins while it is short, and within a node again beyond the cache. */
    if (layout->size == 2 && (bytes < 128 * KIB || (!layout->networked && bytes >= 8 * MIB)))
        return &allreduce_recursive_doubling;
    if (bytes <= (layout->networked ? 32 * KIB : 4 * KIB))
        return &allreduce_recursive_doubling;
    if (per_node >= (layout->networked ? 64 * KIB : 16 * KIB) && ring_fits_scratch(shape))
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

    if (nodes_per_leader > 2 * PEER_WINDOW && bundle <= KIB)
        return &alltoall_bruck;
    return layout->max_local > 1 && bytes <= 8 * KIB ? &alltoall_aggregated : &alltoall_pairwise;
}

/* For allgather, reduce-scatter, gather and scatter. */
static bool blocks_are_small(const struct layout *layout, size_t bytes)
{
    if (!layout->networked)
        return layout->size > PEER_WINDOW && bytes <= KIB;
    return layout->size > 2 && bytes <= 16 * KIB;
}

static const struct algorithm *built_in_choose(const struct shape *shape, size_t bytes)
{
    const struct layout *layout = shape->layout;
    bool small = blocks_are_small(layout, bytes);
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
        return small ? &allgather_logarithmic : few ? &allgather_direct : &allgather_ring;
    case COLLECTIVE_REDUCE_SCATTER:
        return small ? &reduce_scatter_logarithmic
               : few ? &reduce_scatter_direct
                     : &reduce_scatter_ring;
    case COLLECTIVE_GATHER:
        return small ? &gather_logarithmic : &gather_direct;
    case COLLECTIVE_SCATTER:
        return small ? &scatter_logarithmic : &scatter_direct;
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
    return built_in_choose(shape, bytes);
}

static size_t segment_bytes(const struct shape *shape, const struct algorithm *algorithm, int rails)
{
    const struct layout *layout = shape->layout;
    size_t bytes = layout->networked ? NETWORK_MESSAGE_BYTES : NODE_MESSAGE_BYTES;

    /* A rank that has several rails to itself stripes each message over them. */
    if (layout->networked && rails > layout->max_local)
        bytes *= size_min(rails / layout->max_local, 4);
    if (algorithm->pieces)
        bytes *= algorithm->pieces(layout);
    return size_min(bytes, MAX_SEGMENT_BYTES);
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

struct choice choice_cut(const struct shape *shape, const struct algorithm *algorithm,
                         size_t head_count, size_t body_count, int executors)
{
    struct choice choice = { algorithm, head_count, body_count, 1, executors, 0 };

    /* The bundled head of an alltoallv has one size on all ranks, whatever their counts. */
    if (!shape->in.counts)
        choice.head_count = size_min(head_count, shape->count);
    if (shape->count > head_count)
        choice.segments += (shape->count - head_count - 1) / body_count + 1;
    if ((size_t)executors > choice.segments)
        choice.executors = (int)choice.segments;
    if (algorithm->scratch)
        choice.scratch = algorithm->scratch(shape, choice.head_count);
    return choice;
}

struct choice choice_make(const struct shape *shape, const struct selection *selection)
{
    if (shape->collective == COLLECTIVE_SEND || shape->collective == COLLECTIVE_RECV)
        return choice_cut(shape, &point_to_point, shape->count, 1, 1);
    const struct algorithm *algorithm = algorithm_choose(shape, selection);
    int executors = executors_of(shape->layout);
    size_t body = segment_bytes(shape, algorithm, selection->rails) / shape->element_bytes;
    bool has_bundled_head = shape->in.counts && algorithm->bundles;
    size_t head = count_within_scratch(
        shape, algorithm, has_bundled_head ? BUNDLED_HEAD_BYTES / shape->element_bytes : body,
        executors);

    /* Ranks on oversubscribed CPUs overlap nothing, and more in flight only evicts the cache. */
    return choice_cut(shape, algorithm, head, has_bundled_head ? body : head,
                      selection->oversubscribed ? OVERSUBSCRIBED_EXECUTORS : executors);
}

void choice_plan(const struct choice *choice, const struct shape *shape, size_t segment,
                 struct schedule *schedule)
{
    schedule->shape = shape;
    schedule->segment = (struct segment){ 0, 0, choice->head_count };
    schedule->count = 0;
    if (segment > 0) {
        size_t first = choice->head_count + (segment - 1) * choice->body_count;

        schedule->segment =
            (struct segment){ segment, first, size_min(choice->body_count, shape->count - first) };
    }
    choice->algorithm->plan(schedule);
}
