/* Sets of up to 64 members held in one word, and the hash that derives communicator IDs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t bit(int index)
{
    return UINT64_C(1) << index;
}

static inline bool bits_have(uint64_t set, int index)
{
    return set >> index & 1;
}

static inline int bits_count(uint64_t set)
{
    return __builtin_popcountll(set);
}

/* The set must not be empty. Visit a set with `for (s = set; s; s &= s - 1)`. */
static inline int bits_first(uint64_t set)
{
    return __builtin_ctzll(set);
}

static inline int bits_nth(uint64_t set, int n)
{
    while (n-- > 0)
        set &= set - 1;
    return bits_first(set);
}

/* Derives one random-looking ID from another. Not for secrets. */
static inline uint64_t id_derive(uint64_t parent, uint64_t value)
{
    uint64_t id = parent + (value + 1) * UINT64_C(0x9e3779b97f4a7c15);

    id = (id ^ id >> 32) * UINT64_C(0xd6e8feb86659fd93);
    id = (id ^ id >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return id ^ id >> 32;
}
