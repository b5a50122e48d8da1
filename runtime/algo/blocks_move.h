/* Packing blocks into scratch and unpacking them, for the algorithms that go through leaders. */
#pragma once

#include "algo/schedule.h"

/* A range of the layout's order. */
struct positions {
    int first, count;
};

static inline struct positions node_positions(const struct layout *layout, int node)
{
    return (struct positions){ layout->node_start[node], layout_node_size(layout, node) };
}

/* Copies the segment's share of these ranks' blocks from BUFFER_IN to scratch at `offset`, or from
 * there to BUFFER_OUT. Each takes `slot` elements of scratch, or with 0 just its own. Returns the
 * elements taken. Without a `round` it only counts them. */
size_t blocks_move(const struct phase *phase, struct round *round, enum buffer buffer,
                   struct positions positions, size_t offset, size_t slot);

/* The room for `count` elements of a block, and for the count that follows it in an alltoallv. */
static inline size_t slot_elements(const struct shape *shape, size_t count)
{
    return count + (shape->in.counts ? (8 + shape->element_bytes - 1) / shape->element_bytes : 0);
}

/* Only the first segment carries the counts. */
static inline size_t phase_slot(const struct phase *phase)
{
    return phase->segment.index ? phase->segment.count
                                : slot_elements(phase->shape, phase->segment.count);
}

/* As blocks_move(), with slots of phase_slot(). It writes or checks the counts in them. */
void slots_move(const struct phase *phase, struct round *round, enum buffer buffer,
                struct positions positions, size_t offset);
