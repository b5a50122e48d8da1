/* The layout of the memory that a node's ranks share. The agent creates it zeroed, afresh for each
 * program of the tasks: a state for each rank, then each rank's slots, then a channel for each
 * ordered pair of ranks, then a second. Only the library looks beyond the states. */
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
    SHARED_SLOTS = 32,
    SHARED_SLOT_BYTES = 32 << 10,
    SHARED_SLOT_READERS = 15, /* with the writer, 16 ranks touch a line at most */
    SHARED_CELL_BYTES = 384,
    SHARED_CHANNEL_HEADER_BYTES = 384,
    SHARED_MIN_CELLS = 16,
    SHARED_CELLS = 512, /* of all the first channels to one rank */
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
    /* The ranks that have connected to this one. Each comes here once. */
    _Alignas(128) _Atomic uint32_t writer_count;
    struct local_set writers[2]; /* by channel */
    /* See core/pair.h: the token under which a peer may write this rank's output, and the one under
     * which this rank writes a peer's. */
    _Alignas(128) _Atomic uint64_t exposed;
    _Alignas(128) _Atomic uint64_t writing;
    /* In the first rank's state only: set by the rank that says that a fabric did not open. */
    _Atomic uint32_t fallback_told;
    /* By rail: what the rank has sent over a fabric, or has read by RDMA. */
    _Alignas(128) uint64_t fabric_bytes[MAX_RAILS];
    _Alignas(128) struct activity activity;
};

_Static_assert(sizeof(struct rank_state) <= SHARED_STATE_BYTES, "a rank's state outgrew its room");

/* Of one channel: a power of two. */
static inline uint32_t shared_cells(int local_count)
{
    uint32_t cells = SHARED_CELLS;

    while (cells > SHARED_MIN_CELLS && cells * (local_count - 1) > SHARED_CELLS)
        cells /= 2;
    return cells;
}

/* Whole pages of 4 KiB, at which a core's prefetcher stops. */
static inline size_t shared_channel_bytes(uint32_t cells)
{
    return (SHARED_CHANNEL_HEADER_BYTES + cells * SHARED_CELL_BYTES + 4095) & ~(size_t)4095;
}

/* Collectives use every pair's channel, so that is short on a large node. The program's own sends
 * have a second one, which holds 128 to 512 KiB while nobody reads. */
static inline uint32_t shared_second_cells(int local_count)
{
    return SHARED_CELLS * (local_count <= 8 ? 4 : local_count <= 16 ? 2 : 1);
}

/* All but the second channels. */
static inline size_t shared_first_bytes(int local_count)
{
    return local_count * (SHARED_STATE_BYTES + (size_t)SHARED_SLOTS * SHARED_SLOT_BYTES +
                          local_count * shared_channel_bytes(shared_cells(local_count)));
}

static inline size_t shared_bytes(int local_count)
{
    return shared_first_bytes(local_count) +
           shared_channel_bytes(shared_second_cells(local_count)) * local_count * local_count;
}

static inline struct rank_state *shared_state(void *memory, int local)
{
    return (struct rank_state *)((char *)memory + (size_t)local * SHARED_STATE_BYTES);
}

static inline char *shared_slot(void *memory, int local_count, int local, int slot)
{
    return (char *)shared_state(memory, local_count) +
           ((size_t)local * SHARED_SLOTS + slot) * SHARED_SLOT_BYTES;
}

static inline void *shared_channel(void *memory, int local_count, int writer, int reader,
                                   bool is_second)
{
    size_t index = (size_t)reader * local_count + writer;

    if (is_second)
        return (char *)memory + shared_first_bytes(local_count) +
               index * shared_channel_bytes(shared_second_cells(local_count));
    return shared_slot(memory, local_count, local_count, 0) +
           index * shared_channel_bytes(shared_cells(local_count));
}

static inline void local_set_add(struct local_set *set, int local)
{
    atomic_fetch_or(&set->words[local / 64], UINT64_C(1) << local % 64);
}

static inline bool local_set_holds(struct local_set *set, int local)
{
    return atomic_load(&set->words[local / 64]) >> local % 64 & 1;
}
