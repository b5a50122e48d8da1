/* Seeded random numbers. The state is any 64-bit value. */
#pragma once

#include "util/bits.h"

static inline int dice_below(uint64_t *dice, int limit)
{
    *dice = id_derive(*dice, 0);
    return (int)((*dice >> 32) * (uint64_t)limit >> 32);
}

static inline bool dice_one_in(uint64_t *dice, int odds)
{
    return dice_below(dice, odds) == 0;
}

/* From 0 to below 2^bits, with each order of magnitude about as likely as any other. */
static inline int dice_magnitude(uint64_t *dice, int bits)
{
    int limit = 1 << dice_below(dice, bits + 1);

    return limit / 2 + dice_below(dice, limit - limit / 2);
}

/* Fills `order` with a permutation. */
static inline void dice_shuffle(uint64_t *dice, int *order, int count)
{
    for (int i = 0; i < count; i++) {
        int other = dice_below(dice, i + 1);

        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}
