/* Creates a peer on first use, with its endpoint and its window of credit. */
#include "core/p2p/peer.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/p2p/match_queue.h"

size_t peer_first_window(const struct step_table *table, int own, int rank)
{
    const struct table_node *node = table_node_of(table, rank);
    size_t share = STEP_WINDOWS_BYTES / table->rank_count;
    size_t least = node == table_node_of(table, own) ? NODE_WINDOWS_BYTES / node->count
                                                     : MIN_COLLECTIVE_WINDOW_BYTES;

    return share > least ? share : least;
}

/* To five messages: one for each executor, and the credit that has yet to return. */
size_t peer_widen(struct peer *peer, size_t bytes)
{
    size_t *growth = &peer->context->p2p.window_growth, left = WINDOW_GROWTH_BYTES - *growth;
    size_t window = peer_collective_window(peer);

    if (bytes > MAX_GROWN_WINDOW_BYTES / 5 || 5 * bytes <= window)
        return 0;
    size_t more = 5 * bytes - window < left ? 5 * bytes - window : left;

    *growth += more;
    peer->window += more;
    return more;
}

struct peer *peer_create(struct context *context, int rank)
{
    const struct table_rank *ranks = table_ranks(context->table);
    bool remote = ranks[rank].node != ranks[context->rank].node;
    struct transport *transport = remote ? context->internode : context->intranode;
    struct peer *peer = transport ? calloc(1, sizeof(*peer)) : NULL;
    struct peer **bucket = &context->p2p.buckets[peer_bucket(rank)];

    if (!peer || !(peer->endpoint = transport->ops->connect(transport, rank))) {
        free(peer);
        failure_for_memory(context);
        return NULL;
    }
    log_write(&context->log, LEVEL_DEBUG, "reaches rank %d over %s", rank, transport->name);
    peer->context = context;
    peer->rank = rank;
    peer->remote = remote;
    size_t window = peer_first_window(context->table, context->rank, rank);

    peer->reserved = window < MIN_WINDOW_BYTES ? MIN_WINDOW_BYTES - window : 0;
    peer->credit = peer->window = window + peer->reserved;
    match_queue_init(&peer->posted);
    match_queue_init(&peer->unexpected);
    match_queue_init(&peer->awaiting_cts);
    TAILQ_INIT(&peer->partial);
    peer->next = context->p2p.peer_list;
    peer->next_in_bucket = *bucket;
    return context->p2p.peer_list = *bucket = peer;
}
