/* This rank's state for each rank with which it exchanges messages: the endpoint, the credit for
 * eager messages, and the matching queues. transfer.h describes the protocol. */
#pragma once

#include "core/context.h"

/* A window starts from what both ranks know. The receiver may widen it.
 *
 * On a large step collectives may use only a part of it, because any rank may have hundreds of
 * peers in them. The rest is reserved for the program's own sends. */
enum {
    STEP_WINDOWS_BYTES = 16 << 20, /* shared by all ranks of the step */
    NODE_WINDOWS_BYTES = 4 << 20,  /* shared by the ranks of the node, if that gives more */
    MIN_COLLECTIVE_WINDOW_BYTES = 16 << 10,
    MIN_WINDOW_BYTES = 128 << 10,
    WINDOW_GROWTH_BYTES = 4 << 20, /* for all peers together */
    MAX_GROWN_WINDOW_BYTES = 5 << 18
};

TAILQ_HEAD(transfer_list, transfer);

/* See match_queue.h. */
struct match_queue {
    struct transfer_list all;                    /* oldest first, linked by `queued` */
    struct transfer_list *buckets, first_bucket; /* linked by `waiting` */
    size_t mask, count;
};

struct peer {
    struct endpoint *endpoint;
    struct context *context;
    int rank;
    bool remote;
    uint32_t last_id;
    size_t window;     /* limit on the peer's eager bytes, which bounds its unexpected messages */
    size_t reserved;   /* of both ranks' windows, for point-to-point messages */
    size_t credit;     /* what is left for sending of the window that the peer gives this rank */
    size_t unreturned; /* credit consumed here, and not yet returned to the peer */
    struct match_queue posted;       /* receives whose message has not begun */
    struct match_queue unexpected;   /* messages whose receive has not been posted */
    struct match_queue awaiting_cts; /* rendezvous sends whose RTS has gone */
    struct transfer_list partial;    /* messages of which more is to come */
    int64_t ended_ms;                /* when the peer was first seen to have ended, or 0 */
    struct peer *next, *next_in_bucket;
};

/* If out of memory, fails every communicator and returns NULL. */
struct peer *peer_create(struct context *context, int rank);

/* The window with which the collectives of two ranks start. */
size_t peer_first_window(const struct step_table *table, int own, int rank);

/* Widens the window for messages like one of `bytes`. Returns by how much. */
size_t peer_widen(struct peer *peer, size_t bytes);

static inline size_t peer_collective_window(const struct peer *peer)
{
    return peer->window - peer->reserved;
}

/* Ranks that are a power of two apart get different buckets. */
static inline unsigned peer_bucket(int rank)
{
    return (unsigned)(rank ^ rank >> 10) % PEER_BUCKETS;
}

/* NULL if the two have not exchanged anything. */
static inline struct peer *peer_find(const struct context *context, int rank)
{
    struct peer *peer = context->p2p.buckets[peer_bucket(rank)];

    while (peer && peer->rank != rank)
        peer = peer->next_in_bucket;
    return peer;
}

static inline struct peer *peer_get(struct context *context, int rank)
{
    struct peer *peer = peer_find(context, rank);

    return peer ? peer : peer_create(context, rank);
}
