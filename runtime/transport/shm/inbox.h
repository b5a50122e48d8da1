/* The layout of an inbox, and the rules that its writers and its owner share.
 *
 * An inbox is a ring of cells, each with an equal share of the data area. A writer reserves a run
 * of cells with one compare-and-swap on the tail, fills the first cell and the run's data, and
 * stamps that cell. The owner takes the cells in order, and moves the head past them.
 *
 * A writer may stop or die at any point of this, so nobody ever waits for one:
 * - The owner skips cells that are reserved but not stamped, and delivers them if the stamp comes
 *   later (skipped.h). Until then, writers leave those cells out on each lap.
 * - Runs of several cells leave a cell free for each writer, so some room always remains.
 * - Whoever finds the owner asleep rings, even if another writer was about to. */
#pragma once

#include <stdbool.h>

#include "proto/frame.h"
#include "proto/shared.h"

enum {
    MIN_CELLS = 512,
    MAX_CELLS = 2 * MAX_LOCAL_TASKS,
    INLINE_BYTES = 80,
    DATA_BYTES = 512 << 10,
    IN_DATA_AREA = 255, /* as a cell's inline length */
};

struct cell {
    _Atomic uint32_t stamp;
    uint16_t writer;
    uint8_t kind, inline_length;
    struct envelope envelope;
    union {
        char payload[INLINE_BYTES]; /* a whole message */
        struct {
            uint64_t total, offset;
            uint32_t length, id;
        } fragment;
    };
};

/* The tail and the head are positions, which count cells from the start and never wrap round. */
struct inbox {
    _Alignas(4096) _Atomic uint64_t tail;

    /* On its own page, where a writer's prefetcher does not take it from the owner. */
    _Alignas(4096) _Atomic uint64_t head;
    _Atomic uint32_t skipped_count; /* of the cells that are marked in `skipped` */
    _Atomic uint32_t wants_room;    /* a writer has joined `blocked` */
    struct local_set blocked;

    /* These seldom change, so writers read them from their caches. */
    _Alignas(4096) _Atomic uint64_t sleep; /* 0, or which of its sleeps the owner is in */
    /* A mark comes or goes only as the head passes its cell, so it holds for a whole lap. */
    _Atomic uint8_t skipped[MAX_CELLS];

    _Alignas(4096) char data[DATA_BYTES];
    struct cell cells[MAX_CELLS];
};

_Static_assert(sizeof(struct cell) == 128, "a cell is two cache lines");
_Static_assert(sizeof(struct inbox) <= SHARED_INBOX_BYTES, "the inbox outgrew its room");

/* The same for all inboxes of a node. Both sizes are powers of two. */
struct inbox_shape {
    uint32_t cells;
    uint32_t share_bits; /* a cell's share of the data area is 2^share_bits bytes */
};

static inline struct inbox_shape inbox_shape_for(int local_count)
{
    uint32_t cells = MIN_CELLS;

    while (cells < 2U * local_count)
        cells *= 2;
    return (struct inbox_shape){ cells, __builtin_ctz(DATA_BYTES / cells) };
}

static inline uint32_t cell_index(struct inbox_shape shape, uint64_t position)
{
    return position & (shape.cells - 1);
}

static inline char *cell_data(struct inbox *inbox, struct inbox_shape shape, uint64_t position)
{
    return inbox->data + (cell_index(shape, position) << shape.share_bits);
}

/* How many cells hold this much data. */
static inline uint32_t run_for(struct inbox_shape shape, uint32_t bytes)
{
    return bytes ? ((bytes - 1) >> shape.share_bits) + 1 : 1;
}

static inline uint32_t cell_run(struct inbox_shape shape, const struct cell *cell)
{
    return cell->inline_length == IN_DATA_AREA ? run_for(shape, cell->fragment.length) : 1;
}

/* Differs from lap to lap, and repeats only after 2^41 cells. */
static inline uint32_t stamp_for(uint64_t position)
{
    return (uint32_t)(position / MIN_CELLS) + 1;
}

/* If so, the cell, its data and all that its writer wrote before can be read. */
static inline bool cell_is_stamped(const struct cell *cell, uint64_t position)
{
    return atomic_load_explicit(&cell->stamp, memory_order_acquire) == stamp_for(position);
}
