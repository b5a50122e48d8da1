/* The layout of the memory that a node's ranks share. The agent creates it zeroed, afresh for each
 * program of the tasks: a page of state per rank, then an inbox per rank, which only the library
 * looks into. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/activity.h"

enum {
    SHARED_STATE_BYTES = 4096,
    SHARED_INBOX_BYTES = 2 << 20,
    /* Ranks that are this far apart share a doorbell, which bounds descriptors on large nodes. */
    MAX_DOORBELLS = 32,
};

struct rank_state {
    /* Set by the agent once the rank's process is gone, or will never come. */
    _Alignas(128) _Atomic uint32_t ended;
    /* Set by the rank while it holds a place in another's inbox that it has not yet filled. */
    _Alignas(128) _Atomic uint32_t writing;
    /* In the first rank's state only: set by the rank that says that a fabric did not open. */
    _Atomic uint32_t fallback_told;
    _Alignas(128) struct activity activity;
};

_Static_assert(sizeof(struct rank_state) <= SHARED_STATE_BYTES, "a rank's state outgrew its page");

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

static inline int shared_doorbell_count(int local_count)
{
    return local_count < MAX_DOORBELLS ? local_count : MAX_DOORBELLS;
}
