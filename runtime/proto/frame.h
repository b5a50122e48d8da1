/* The wire format between two ranks. A message travels as fragments, each behind a frame header
 * that holds the message's envelope and the fragment's place in the message. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Identifies a message and its call, for matching. Transports do not look inside. */
struct envelope {
    uint64_t comm;
    uint32_t number;   /* the collective's sequence number, or the tag */
    uint32_t round_id; /* the phase and the round's label */
    uint32_t piece;    /* the request's run and the segment */
    uint32_t call;     /* with `count_word`, the call's signature: see core/call.h */
    uint64_t count_word;
    uint64_t history; /* a digest of the communicator's earlier collectives */
};

/* The largest element: a partial result of a 64-bit average. */
enum {
    FRAME_ALIGNMENT = 16
};

/* Nodes of one step have the same byte order. */
struct frame {
    struct envelope envelope;
    uint64_t total, offset; /* of the message; an offset is a multiple of FRAME_ALIGNMENT */
    uint32_t length;        /* of this fragment */
    uint32_t id;            /* shared by a message's fragments */
    uint32_t kind;          /* an enum frame_kind */
    uint32_t reserved;
};

_Static_assert(sizeof(struct frame) == 72, "the wire format changed");

static inline bool frame_is_within(const struct frame *frame)
{
    return frame->offset <= frame->total && frame->length <= frame->total - frame->offset &&
           frame->offset % FRAME_ALIGNMENT == 0;
}

/* The engine's kinds of frame: see core/p2p/transfer.h. */
enum frame_kind {
    FRAME_EAGER,
    FRAME_RTS,
    FRAME_CTS,
    FRAME_DATA,
    FRAME_CREDIT,
    FRAME_QUERY
};

/* The `round_id` in the envelope of a send or receive. No round of a collective has this value. */
#define ROUND_POINT_TO_POINT UINT32_MAX
