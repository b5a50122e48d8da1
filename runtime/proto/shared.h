/* The layout of the memory that a node's ranks share. The agent creates it zeroed, afresh for each
 * program of the tasks: a state per rank, then an inbox per rank, which only the library
 * looks into. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/activity.h"
#include "proto/doorbell.h"
#include "util/bounds.h"

enum {
    SHARED_STATE_BYTES = 8192,
    SHARED_INBOX_BYTES = 2 << 20,
};

/* Ranks of the node, by their local numbers. */
struct local_set {
    _Atomic uint64_t words[MAX_LOCAL_TASKS / 64];
};

struct rank_state {
    /* Set by the agent once the rank's process is gone, or will never come. */
    _Alignas(128) _Atomic uint32_t ended;
    struct doorbell doorbell; /* set by the rank before it first sleeps */
    /* The ranks whose end the agent is to ring for. The rank adds one before it reads that rank's
     * `ended`, and the agent looks here after it has set that, so one of the two notices. */
    _Alignas(128) struct local_set awaited;
    /* 1 + the rank in whose inbox this one may have reserved cells that it has not yet stamped. */
    _Alignas(128) _Atomic uint32_t writing;
    /* In the first rank's state only: set by the rank that says that a fabric did not open. */
    _Atomic uint32_t fallback_told;
    _Alignas(128) struct activity activity;
};

_Static_assert(sizeof(struct rank_state) <= SHARED_STATE_BYTES, "a rank's state outgrew its room");

static inline size_t shared_bytes(int local_count)
{
    return (size_t)local_count * (SHARED_STATE_BYTES + SHARED_INBOX_BYTES);
}

static inline struct rank_state *shared_state(void *memory, int local)
{
    return (struct rank_state *)((char *)memory + (size_t)local * SHARED_STATE_BYTES);
}

static inline void *shared_inbox(void *memory, int local_count, int local)
{
    return (char *)shared_state(memory, local_count) + (size_t)local * SHARED_INBOX_BYTES;
}

static inline void local_set_add(struct local_set *set, int local)
{
    atomic_fetch_or(&set->words[local / 64], UINT64_C(1) << local % 64);
}

static inline bool local_set_holds(struct local_set *set, int local)
{
    return atomic_load(&set->words[local / 64]) >> local % 64 & 1;
}
