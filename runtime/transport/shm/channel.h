/* The layout of a channel, which carries one rank's fragments to one other rank of its node.
 *
 * A channel is a ring of cells, each with an equal share of a data area. The writer fills a run of
 * cells and stamps the first. The reader takes them in order, and moves the head past them. No
 * third rank takes part, so a rank that stops or dies holds up only its own messages.
 *
 * A long payload lies outside the channel, in one of the writer's slots or in its program's own
 * buffer. The cell then bears a ticket, which the reader returns when it has done. */
#pragma once

#include <stdbool.h>

#include "proto/frame.h"
#include "proto/shared.h"

enum {
    INLINE_BYTES = 80,
    SHARE_BYTES = 256,
};

enum payload_place {
    IN_CELL,
    IN_DATA_AREA,
    IN_SLOT,
    IN_HEAP,    /* a loan of gcoll_alloc()'s memory */
    IN_PROCESS, /* a loan of other memory, for process_vm_readv() */
};

/* A process ID may be another namespace's, or in use again. A random value at a known address shows
 * that the memory is the writer's. */
struct identity {
    uint64_t value, address;
    int64_t pid;
};

struct cell {
    _Atomic uint32_t stamp;
    uint8_t kind, place, run;
    union {
        uint8_t inline_length, ticket;
    };
    struct envelope envelope;
    union {
        char payload[INLINE_BYTES]; /* a whole message */
        struct {
            uint32_t length, id;
            uint64_t total, offset;
            uint64_t address; /* of a loan: in the writer's heap or process */
            struct identity lender;
        } fragment;
    };
};

struct channel {
    /* The reader's. A position counts cells from the start, and never wraps round. A ticket is
     * returned by flipping its bit. */
    _Alignas(128) _Atomic uint64_t head;
    _Atomic uint64_t slots_returned, loans_returned;
    _Atomic uint64_t loans_refused; /* as of their return: it could not read them */

    /* These seldom change, so both sides read them from their caches. */
    _Alignas(128) _Atomic uint32_t reader_awake; /* or has been rung since it last went to sleep */
    _Atomic uint32_t writer_asleep;
    _Atomic uint64_t loans_revoked;

    /* What the reader has measured, in nanoseconds a byte, or 0. */
    _Alignas(128) _Atomic float slot_cost;
    _Atomic float kernel_cost;

    _Alignas(128) struct cell cells[];
};

_Static_assert(sizeof(struct cell) == 128, "a cell is two cache lines");
_Static_assert(sizeof(struct cell) + SHARE_BYTES == SHARED_CELL_BYTES &&
                   sizeof(struct channel) == SHARED_CHANNEL_HEADER_BYTES,
               "the channel outgrew its room");

/* `cells` is a power of two. */
static inline struct cell *cell_at(struct channel *channel, uint32_t cells, uint64_t position)
{
    return &channel->cells[position & (cells - 1)];
}

static inline char *cell_data(struct channel *channel, uint32_t cells, uint64_t position)
{
    return (char *)(channel->cells + cells) + (position & (cells - 1)) * SHARE_BYTES;
}

/* Differs from lap to lap, and repeats only after 2^36 cells. */
static inline uint32_t stamp_for(uint64_t position)
{
    return (uint32_t)(position / SHARED_MIN_CELLS) + 1;
}
