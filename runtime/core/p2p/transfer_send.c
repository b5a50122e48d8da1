/* The sending side of transfers: chooses eager or rendezvous, and sends data and control frames. */
#include "core/p2p/transfer_parts.h"

/* A message this small is never interleaved with another, so it needs no ID. */
enum {
    UNNUMBERED_BYTES = 128
};

/* A shorter message is copied sooner than its loan would return. */
enum {
    MIN_LENT_BYTES = 4 << 10
};

void control_send(struct peer *peer, enum frame_kind kind, const struct frame *about)
{
    struct transfer *control = transfer_take(peer, &about->envelope, about->total);

    if (!control)
        return;
    control->message.frame.kind = kind;
    control->message.frame.id = about->id;
    control->message.data = NULL;
    control->message.ordered = true;
    if (peer->endpoint->ops->send(peer->endpoint, &control->message))
        transfer_give(control);
}

void transfer_send(struct batch *batch, int rank, const struct envelope *envelope, const char *data,
                   size_t bytes)
{
    struct peer *peer =
        peer_get(batch->request->context, comm_world_rank(batch->request->comm, rank));
    struct transfer *transfer = peer ? transfer_take(peer, envelope, bytes) : NULL;
    size_t cost = bytes + MESSAGE_COST_BYTES;

    if (!transfer)
        return;
    struct endpoint *endpoint = peer->endpoint;

    if (endpoint->exposes)
        transfer->message.buffer = buffer_around(batch, data, bytes);
    bool ordered = envelope->round_id == ROUND_POINT_TO_POINT;
    bool eager = cost + (ordered ? 0 : peer->reserved) <= peer->credit &&
                 !(ordered && bytes > endpoint->max_ordered_bytes) &&
                 !transfer->message.buffer.holder;

    /* The program's own send does not wait for its receive while there is credit. */
    if (bytes >= MIN_LENT_BYTES && endpoint->ops->lending && !(ordered && eager) &&
        batch->holder == batch->request && batch->request->lends) {
        transfer->message.lending =
            endpoint->ops->lending(endpoint, data, bytes, batch->request->lends_to_kernel);
        eager &= transfer->message.lending != LEND_PROCESS;
    }
    transfer->receiving = false;
    transfer->message.round = batch->round;
    transfer->message.data = bytes ? data : NULL;
    transfer->message.ordered = ordered && eager;
    if (!eager || bytes > UNNUMBERED_BYTES) {
        peer->last_id = peer->last_id % UINT32_MAX + 1;
        transfer->message.frame.id = peer->last_id;
    }
    if (!eager) {
        transfer->state = TRANSFER_AWAITING_CTS;
        match_queue_add(&peer->awaiting_cts, transfer);
        control_send(peer, FRAME_RTS, &transfer->message.frame);
    } else {
        peer->credit -= cost;
        transfer->state = TRANSFER_SENDING;
        if (endpoint->ops->send(endpoint, &transfer->message)) {
            transfer_give(transfer);
            return;
        }
    }
    batch_join(batch, transfer);
}

void transfer_sent(struct outgoing *outgoing)
{
    struct transfer *transfer = (struct transfer *)outgoing;

    if (transfer->batch)
        transfer_end(transfer);
    else
        transfer_give(transfer);
}

void cts_take(struct peer *peer, const struct frame *cts)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, match_queue_bucket(&peer->awaiting_cts, &cts->envelope), waiting)
        if (transfer->message.frame.id == cts->id)
            break;
    if (!transfer)
        return;
    match_queue_remove(&peer->awaiting_cts, transfer);
    transfer->state = TRANSFER_SENDING;
    transfer->message.frame.kind = FRAME_DATA;
    if (peer->endpoint->ops->send(peer->endpoint, &transfer->message))
        transfer_end(transfer);
}

/* How much of the peer's credit is here: in messages that have not been consumed, or not yet
 * returned. */
static size_t credit_held(const struct peer *peer)
{
    const struct transfer *each;
    size_t held = peer->unreturned;

    TAILQ_FOREACH (each, &peer->unexpected.all, queued)
        held += each->charged;
    TAILQ_FOREACH (each, &peer->partial, assembling)
        held += each->batch ? each->charged : 0;
    return held;
}

/* The query carries the credit that the peer has if none of its messages is still on the way. A
 * send gives an impossible sum instead, because its data may overtake the query. */
void transfer_query(const struct transfer *transfer)
{
    struct peer *peer = transfer->peer;
    struct frame query = { transfer->message.frame.envelope,
                           .total = transfer->receiving ? peer->window - credit_held(peer)
                                                        : UINT64_MAX };

    control_send(peer, FRAME_QUERY, &query);
}
