/* Creates a peer on first use, with its endpoint and its window of credit. */
#include "core/p2p/peer.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/network.h"
#include "core/p2p/match_queue.h"
#include "transport/shm/shm.h"

enum {
    ALL_WINDOWS_BYTES = 16 << 20,
    MIN_WINDOW_BYTES = 128 << 10
};

struct peer *peer_list;

static size_t peer_window(void)
{
    size_t share = ALL_WINDOWS_BYTES / runtime.table->rank_count;

    return share < MIN_WINDOW_BYTES ? MIN_WINDOW_BYTES : share;
}

struct peer *peer_create(int rank)
{
    const struct table_rank *ranks = table_ranks(runtime.table);
    struct peer *peer = calloc(1, sizeof(*peer));

    if (peer) {
        peer->remote = ranks[rank].node != ranks[runtime.rank].node;
        peer->endpoint = peer->remote ? network_endpoint_create(rank, &peer->link)
                                      : shm_endpoint(runtime.shm, (int)ranks[rank].local);
    }
    if (!peer || !peer->endpoint) {
        free(peer);
        failure_for_memory();
        return NULL;
    }
    peer->rank = rank;
    peer->credit = peer->window = peer_window();
    match_queue_init(&peer->posted);
    match_queue_init(&peer->unexpected);
    match_queue_init(&peer->awaiting_cts);
    TAILQ_INIT(&peer->partial);
    peer->next = peer_list;
    peer_list = runtime.peers[rank] = peer;
    return peer;
}
