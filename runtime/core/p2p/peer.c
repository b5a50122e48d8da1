/* Creates a peer on first use, with its endpoint and its window of credit. */
#include "core/p2p/peer.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/p2p/match_queue.h"

enum {
    ALL_WINDOWS_BYTES = 16 << 20,
    MIN_WINDOW_BYTES = 128 << 10
};

struct peer *peer_create(struct context *context, int rank)
{
    const struct table_rank *ranks = table_ranks(context->table);
    bool remote = ranks[rank].node != ranks[context->rank].node;
    struct transport *transport = remote ? context->internode : context->intranode;
    struct peer *peer = transport ? calloc(1, sizeof(*peer)) : NULL;
    size_t share = ALL_WINDOWS_BYTES / context->table->rank_count;

    if (!peer || !(peer->endpoint = transport->ops->connect(transport, rank))) {
        free(peer);
        failure_for_memory(context);
        return NULL;
    }
    log_write(&context->log, LEVEL_DEBUG, "reaches rank %d over %s", rank, transport->name);
    peer->context = context;
    peer->rank = rank;
    peer->remote = remote;
    peer->credit = peer->window = share < MIN_WINDOW_BYTES ? MIN_WINDOW_BYTES : share;
    match_queue_init(&peer->posted);
    match_queue_init(&peer->unexpected);
    match_queue_init(&peer->awaiting_cts);
    TAILQ_INIT(&peer->partial);
    peer->next = context->p2p.peer_list;
    return context->p2p.peer_list = context->p2p.peers[rank] = peer;
}
