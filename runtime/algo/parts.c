/* Reduces and shares the parts of a node's members, chunk by chunk: see parts.h. */
#include "algo/parts.h"

enum {
    CHUNK_BYTES = 32 << 10,
    WINDOW_CHUNKS = 16, /* half as many of wide partial results */
    /* Bounds what one owner has to keep of its children's chunks. */
    WINDOW_CHUNKS_OF_PART = 4,
};

/* The chunks of a round. Chunk x is number x / parts of part x % parts. */
struct chunks {
    int first, end, level;
    size_t count; /* elements in each */
};

static bool has_blocks(const struct shape *shape)
{
    return shape->collective > COLLECTIVE_ALLREDUCE;
}

static size_t longest_part(const struct phase *phase)
{
    size_t count = phase->segment.count;

    return has_blocks(phase->shape) ? count : (count + phase->width - 1) / phase->width;
}

static size_t chunk_count(const struct phase *phase)
{
    size_t most = CHUNK_BYTES / scratch_element_bytes(phase->shape), part = longest_part(phase);

    return phase->shape->on_device || part < most ? part + !part : most + !most;
}

static int chunk_total(const struct phase *phase)
{
    size_t part = longest_part(phase), count = chunk_count(phase);

    return phase->width * (int)((part + !part + count - 1) / count);
}

/* With one level nothing is kept in scratch, so a round can take more. */
static int window_chunks(const struct phase *phase)
{
    int most = WINDOW_CHUNKS_OF_PART * phase->width;

    return int_min(most, phase->group.layout->hierarchy->levels > 1 ? WINDOW_CHUNKS
                                                                    : 2 * WINDOW_CHUNKS) >>
           (phase->shape->partial_bytes > 0);
}

static struct chunks chunks_of(const struct phase *phase, int k)
{
    int levels = phase->group.layout->hierarchy->levels, window = window_chunks(phase);
    int first = k / levels * window;

    return (struct chunks){ first, int_min(first + window, chunk_total(phase)), k % levels,
                            chunk_count(phase) };
}

static struct span chunk_of_part(const struct phase *phase, const struct chunks *chunks, int x,
                                 struct span part)
{
    size_t first = x / phase->width * chunks->count;
    size_t left = first < part.count ? part.count - first : 0;

    return span_range(part, left ? first : 0, left < chunks->count ? left : chunks->count);
}

static struct span chunk_in(const struct phase *phase, const struct chunks *chunks, int x,
                            enum buffer buffer)
{
    int part = x % phase->width;

    return chunk_of_part(
        phase, chunks, x,
        has_blocks(phase->shape)
            ? block_span(phase->shape, &phase->segment, buffer, group_rank(&phase->group, part))
            : span_parts(vector_span(&phase->segment, buffer), part, 1, phase->width));
}

/* The hierarchy counts members without the group's rotation. */
static int member_number(const struct phase *phase, int index)
{
    return wrap(index + phase->group.rotation, phase->group.size);
}

static int member_index(const struct phase *phase, int number)
{
    return number - phase->group.rotation;
}

static void relatives_find(const struct phase *phase, int level, int x, struct relatives *relatives)
{
    relatives->parent = -1;
    relatives->child_count = 0;
    hierarchy_relatives(phase->group.layout->hierarchy, level,
                        member_number(phase, phase->group.index),
                        member_number(phase, x % phase->width), relatives);
}

/* Where this member keeps its partial result of the chunk. */
static struct span chunk_partial(const struct phase *phase, const struct chunks *chunks, int x)
{
    if (x % phase->width == phase->group.index)
        return chunk_of_part(phase, chunks, x, phase->result);
    return span_range(phase->partial, (x - chunks->first) * chunks->count,
                      chunk_in(phase, chunks, x, BUFFER_IN).count);
}

static bool holds_input(const struct phase *phase, int level, int number)
{
    return hierarchy_is_alone(phase->group.layout->hierarchy, level, number);
}

static struct span chunk_held(const struct phase *phase, const struct chunks *chunks, int x)
{
    return holds_input(phase, chunks->level, member_number(phase, phase->group.index))
               ? chunk_in(phase, chunks, x, BUFFER_IN)
               : chunk_partial(phase, chunks, x);
}

static void reduce_round(const struct phase *phase, int k, struct round *round)
{
    struct chunks chunks = chunks_of(phase, k);
    struct relatives tree;

    for (int x = chunks.first; x < chunks.end; x++) {
        relatives_find(phase, chunks.level, x, &tree);
        if (tree.parent >= 0)
            phase_send(phase, round, member_index(phase, tree.parent), x,
                       chunk_held(phase, &chunks, x));
    }
    for (int x = chunks.first; x < chunks.end; x++) {
        relatives_find(phase, chunks.level, x, &tree);
        for (int i = 0; i < tree.child_count; i++) {
            struct span partial = chunk_partial(phase, &chunks, x);

            phase_recv_reduce(phase, round, member_index(phase, tree.children[i]), x, partial,
                              i ? partial : chunk_held(phase, &chunks, x),
                              holds_input(phase, chunks.level, tree.children[i]) ? BUFFER_IN
                                                                                 : BUFFER_SCRATCH);
        }
    }
}

static void share_round(const struct phase *phase, int k, struct round *round)
{
    struct chunks chunks = chunks_of(phase, k);
    int level = phase->group.layout->hierarchy->levels - 1 - chunks.level;
    struct relatives tree;

    for (int x = chunks.first; x < chunks.end; x++) {
        relatives_find(phase, level, x, &tree);
        struct span span = chunk_in(phase, &chunks, x, BUFFER_OUT);

        for (int i = 0; i < tree.child_count; i++)
            block_send(phase, round, member_index(phase, tree.children[i]), x, span);
    }
    for (int x = chunks.first; x < chunks.end; x++) {
        relatives_find(phase, level, x, &tree);
        if (tree.parent >= 0)
            block_recv(phase, round, member_index(phase, tree.parent), x,
                       chunk_in(phase, &chunks, x, BUFFER_OUT));
    }
}

static struct phase *parts_add(struct schedule *schedule, round_function *round, struct group group,
                               int parts)
{
    struct phase *phase = schedule_add(schedule, round, 0, group);

    phase->width = parts;
    phase->rounds =
        divide_up(chunk_total(phase), window_chunks(phase)) * group.layout->hierarchy->levels;
    return phase;
}

void parts_reduce_add(struct schedule *schedule, struct group group, int parts, struct span own,
                      size_t scratch_offset)
{
    struct phase *phase = parts_add(schedule, reduce_round, group, parts);

    phase->result = own;
    phase->partial = scratch_span(scratch_offset, 0);
}

void parts_share_add(struct schedule *schedule, struct group group, int parts)
{
    parts_add(schedule, share_round, group, parts);
}

/* Ranks on other nodes must come to the same size, so this cannot ask the hierarchy. The last chunk
 * of each part may be shorter than its room. */
size_t parts_scratch(const struct shape *shape, size_t count)
{
    size_t chunk = CHUNK_BYTES / scratch_element_bytes(shape);
    size_t window = (chunk + !chunk) * (WINDOW_CHUNKS >> (shape->partial_bytes > 0));
    size_t all = 2 * (count + layout_ranks_per_node(shape->layout));

    if (layout_ranks_per_node(shape->layout) <= FEW_RANKS)
        return 0;
    return shape->on_device || all < window ? all : window;
}
