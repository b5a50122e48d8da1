/* A probe is a request that ends once some rank's message with its tag is unexpected, and tells the
 * rank. It receives nothing, so matching needs no wildcard. Until then, its batch is pending. */
#include "core/p2p/transfer_parts.h"

static void source_tell(const struct gcoll_request *request, const struct peer *peer)
{
    int rank = 0;

    while (rank < request->comm->size - 1 && comm_world_rank(request->comm, rank) != peer->rank)
        rank++;
    *request->probe.source = rank;
    request->comm->last_source = peer->rank;
}

/* Senders take turns, so that a busy one cannot starve the others. */
static unsigned turn_of(const struct gcoll_comm *comm, const struct peer *peer)
{
    return (unsigned)(peer->rank - comm->last_source - 1);
}

bool probe_start(struct gcoll_request *request, struct batch *batch)
{
    struct envelope wanted = request_envelope(request, ROUND_POINT_TO_POINT, 0, 0);
    struct p2p *p2p = &request->context->p2p;
    const struct peer *next = NULL;

    for (const struct peer *peer = p2p->peer_list; peer; peer = peer->next)
        if (match_queue_find(&peer->unexpected, &wanted) &&
            (!next || turn_of(request->comm, peer) < turn_of(request->comm, next)))
            next = peer;
    if (next) {
        source_tell(request, next);
        return true;
    }
    batch->pending = 1;
    request->probe.waits = true;
    LIST_INSERT_HEAD(&p2p->probes, request, probe.others);
    /* The message may come from another node, so the network must be polled. */
    p2p->remote += request->comm->layout.networked;
    return false;
}

void probes_notify(struct peer *peer, const struct envelope *envelope)
{
    struct p2p *p2p = &peer->context->p2p;

    if (envelope->round_id != ROUND_POINT_TO_POINT || envelope->piece != 0)
        return;
    for (struct gcoll_request *each = LIST_FIRST(&p2p->probes), *next; each; each = next) {
        next = LIST_NEXT(each, probe.others);
        if (each->comm->entry.id == envelope->comm && each->number == envelope->number) {
            source_tell(each, peer);
            probe_withdraw(each);
            batch_count_down(LIST_FIRST(&each->batches), p2p);
        }
    }
}

void probe_withdraw(struct gcoll_request *request)
{
    if (!request->probe.waits)
        return;
    request->probe.waits = false;
    LIST_REMOVE(request, probe.others);
    request->context->p2p.remote -= request->comm->layout.networked;
}
