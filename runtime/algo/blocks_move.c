/* Copies blocks between a call's buffers and scratch, as many at once as are adjacent in both. */
#include "algo/blocks_move.h"

size_t blocks_move(const struct phase *phase, struct round *round, enum buffer buffer,
                   struct positions positions, size_t offset, size_t slot)
{
    const struct shape *shape = phase->shape;
    bool whole = !shape->out.counts && phase->segment.count == shape->count &&
                 (slot == 0 || slot == shape->count);
    size_t used = 0;

    for (int at = positions.first, last = at + positions.count, end; at < last;) {
        struct run run = sequence_run(&shape->layout->order, at, &end);

        for (end = int_min(end, last); at < end; run.first += run.stride) {
            int blocks = whole && run.stride == 1 ? end - at : 1;
            struct span block = block_span(shape, &phase->segment, buffer, run.first);

            block.count *= blocks;
            struct span place = scratch_span(offset + used, block.count);

            if (round)
                round_copy(round, buffer == BUFFER_IN ? place : block,
                           buffer == BUFFER_IN ? block : place);
            used += slot ? blocks * slot : block.count;
            at += blocks;
        }
    }
    return used;
}

void slots_move(const struct phase *phase, struct round *round, enum buffer buffer,
                struct positions positions, size_t offset)
{
    const struct shape *shape = phase->shape;
    size_t block = phase->segment.count, slot = phase_slot(phase);

    for (int i = 0; i < positions.count && slot > block; i++) {
        int rank = layout_rank_at(shape->layout, positions.first + i);
        struct span trailer = scratch_span(offset + i * slot + block, slot - block);

        if (buffer == BUFFER_IN)
            round->count_write(round, &trailer, shape->in.counts[rank]);
        else
            round->count_check(round, &trailer, shape->out.counts[rank], rank);
    }
    blocks_move(phase, round, buffer, positions, offset, slot);
}
