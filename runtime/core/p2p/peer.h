/* This rank's state for each rank with which it exchanges messages: the endpoint, the credit for
 * eager messages, and the matching queues. transfer.h describes the protocol. */
#pragma once

#include "core/context.h"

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
    size_t window;     /* limit on eager bytes, which bounds the memory of unexpected messages */
    size_t credit;     /* what is left of the window for sending */
    size_t unreturned; /* credit consumed here, and not yet returned to the peer */
    struct match_queue posted;       /* receives whose message has not begun */
    struct match_queue unexpected;   /* messages whose receive has not been posted */
    struct match_queue awaiting_cts; /* rendezvous sends whose RTS has gone */
    struct transfer_list partial;    /* messages of which more is to come */
    int64_t ended_ms;                /* when the peer was first seen to have ended, or 0 */
    struct peer *next;
};

/* If out of memory, fails every communicator and returns NULL. */
struct peer *peer_create(struct context *context, int rank);

static inline struct peer *peer_get(struct context *context, int rank)
{
    return context->p2p.peers[rank] ? context->p2p.peers[rank] : peer_create(context, rank);
}
