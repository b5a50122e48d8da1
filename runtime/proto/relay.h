/* What two ranks that use a fabric say to each other through their agents, and what the agents say
 * on their behalf. Everything arrives once and in order, unless its receiver has ended.
 *
 * Between a rank and its agent this travels as MESSAGE_RELAY: `rank` is the peer, `rail` the kind,
 * and `code` the number of bytes in `text`. */
#pragma once

#include <stdint.h>

#include "util/bounds.h"

enum relay_kind {
    /* From a rank. Each begins with a struct relay_note. */
    RELAY_HELLO,      /* opens a lane; the sender's address follows */
    RELAY_CLOSE,      /* closes a lane, which has failed if it has `failures` */
    RELAY_LANE_WORKS, /* a lane that was in doubt has carried its probes */
    RELAY_PROVEN,     /* a lane works, so the sender will not fall back to TCP */
    RELAY_REFUSAL,    /* the sender cannot use the fabric, or no longer; a phrase follows */
    RELAY_PING,
    RELAY_PONG,
    RELAY_QUERY, /* for the peer's agent, which retransmits what is missing and then answers */

    /* From an agent. */
    RELAY_ALIVE,
    RELAY_ENDED,      /* the peer has ended, and all that it sent has been retransmitted */
    RELAY_RETRANSMIT, /* a packet from the peer's journal */
    /* To a rank, the set of rails whose ports are down on the node of `rank`, which may be its own.
     * To another agent, the sender's struct ports_changed. */
    RELAY_PORTS,
};

enum {
    /* A longer packet comes in pieces, and `comm` counts the bytes that are still to come. */
    RELAY_PIECE_BYTES = 1008,
    RELAY_MAX_BYTES = 132 << 10,
};

struct relay_note {
    uint64_t key;             /* that packets for the sender must have */
    uint16_t rail, peer_rail; /* of the lane, at the sender's end and at the other */
    uint32_t generation;      /* of the lane, which counts its connections */
    uint32_t failures;        /* of the lane, since it last worked */
    uint16_t connected;       /* the sender has the receiver's address already */
    uint16_t reads;           /* the sender's memory may be read by RDMA on this lane */
    /* Acknowledges the packets of each sequence. */
    uint32_t received[MAX_RAILS];
};
