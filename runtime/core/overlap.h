/* Tests whether buffers overlap, to check a call's arguments and to order a round's receives. */
#pragma once

#include <stdint.h>

#include "algo/schedule.h"

static inline bool ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return a && b && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

struct block_buffer {
    const void *base;
    struct blocks blocks;
    int count;
    size_t bytes; /* to the end of the furthest block */
};

/* 1 if an output block overlaps any other block, 0 if none does, and -1 if out of memory. Input
 * blocks may overlap each other. */
int blocks_overlap(const struct block_buffer *in, const struct block_buffer *out,
                   size_t element_bytes);
