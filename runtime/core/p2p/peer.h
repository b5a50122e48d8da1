/* What this rank keeps about another with which it exchanges messages. */
#pragma once

#include "core/runtime.h"

TAILQ_HEAD(transfer_list, transfer);

struct peer {
    struct endpoint *endpoint;
    struct endpoint *link; /* TCP's, for a remote peer */
    int rank;
    bool remote;
    uint32_t last_id;
    size_t window; /* what may be sent unasked, which bounds the memory of early messages */
    size_t credit; /* what is left of it for sending */
    size_t owed;   /* what has been taken in since the peer was last told */
    struct transfer_list posted;       /* receives whose message has not begun */
    struct transfer_list unexpected;   /* messages whose receive has not been posted */
    struct transfer_list awaiting_cts; /* sends that wait to be asked for */
    struct transfer_list partial;      /* messages of which more is to come */
    int64_t ended_ms;                  /* when it was first seen to have ended, or 0 */
    struct peer *next;
};

/* All that have been made. */
extern struct peer *peer_list;

/* Fails every communicator and returns NULL without memory. */
struct peer *peer_create(int rank);

static inline struct peer *peer_get(int rank)
{
    return runtime.peers[rank] ? runtime.peers[rank] : peer_create(rank);
}
