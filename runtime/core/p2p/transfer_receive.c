/* The receiving side of transfers: matches arriving frames with posted receives, queues unexpected
 * messages, answers an RTS with a CTS, and reassembles fragments. */
#include <string.h>

#include "core/fault/mismatch.h"
#include "core/p2p/transfer_parts.h"

/* Credit is counted by the fragment, so that none is lost with a message that is cut short. */
static size_t fragment_cost(const struct frame *frame)
{
    return frame->length + (frame->offset == 0 ? MESSAGE_COST_BYTES : 0);
}

/* The whole message is here, and so is its receive. */
static void receive_complete(struct transfer *transfer)
{
    struct batch *batch = transfer->batch;
    struct p2p *p2p = &transfer->peer->context->p2p;

    credit_return(transfer->peer, transfer->charged);
    transfer->charged = 0;
    transfer->state = transfer->staging ? TRANSFER_STAGED : TRANSFER_DONE;
    p2p->remote -= transfer->peer->remote;
    if ((batch->staged += transfer->staging != NULL))
        staged_apply(batch);
    batch_count_down(batch, p2p);
}

static void assembly_begin(struct transfer *transfer)
{
    transfer->state = TRANSFER_PARTIAL;
    TAILQ_INSERT_TAIL(&transfer->peer->partial, transfer, assembling);
}

static void cts_send(struct transfer *transfer)
{
    transfer->state = TRANSFER_RTS_RECEIVED;
    if (target_is_busy(transfer) && !staging_take(transfer))
        return;
    assembly_begin(transfer);
    control_send(transfer->peer, FRAME_CTS, &transfer->message.frame);
}

static bool calls_agree(struct batch *batch, const struct peer *peer, const struct envelope *own,
                        size_t bytes, const struct frame *theirs)
{
    const struct gcoll_request *request = batch->request;
    const struct envelope *other = &theirs->envelope;
    bool same_call =
        own->call == other->call && own->count_word == other->count_word && bytes == theirs->total;

    if (same_call && own->history == other->history)
        return true;
    if (same_call)
        mismatch_in_history(request, peer->rank);
    else if (own->count_word != other->count_word && !signature_differs(request->signature, other))
        mismatch_in_count(request, peer->rank, count_of_word(other->count_word),
                          count_of_word(own->count_word));
    else
        mismatch_in_call(request, peer->rank, other);
    return false;
}

/* In a short collective the message is usually next in its channel, or about to be. Taking it from
 * there spares it all the bookkeeping of a receive that waits. */
static bool next_message_take(struct batch *batch, struct peer *peer,
                              const struct envelope *envelope, char *target, const char *operand,
                              size_t bytes, unsigned form)
{
    const struct endpoint_ops *ops = peer->endpoint->ops;

    if (!batch->request->is_short || !ops->peek || batch->first || peer->unexpected.count > 0)
        return false;
    const char *payload = ops->peek(peer->endpoint, envelope, bytes);

    if (!payload)
        return false;
    if (bytes > 0)
        store(batch->request, batch->streams, form, target, operand, payload, bytes);
    ops->consume(peer->endpoint);
    credit_return(peer, bytes + MESSAGE_COST_BYTES);
    return true;
}

void transfer_recv(struct batch *batch, int rank, const struct envelope *envelope, char *target,
                   const char *operand, size_t bytes, unsigned form)
{
    struct peer *peer =
        peer_get(batch->request->context, comm_world_rank(batch->request->comm, rank));

    if (!peer || next_message_take(batch, peer, envelope, target, operand, bytes, form))
        return;
    struct transfer *transfer = match_queue_find(&peer->unexpected, envelope);

    if (transfer) {
        if (!calls_agree(batch, peer, envelope, bytes, &transfer->message.frame))
            return;
        match_queue_remove(&peer->unexpected, transfer);
    } else {
        if (!(transfer = transfer_take(peer, envelope, bytes)))
            return;
        transfer->receiving = true;
        transfer->state = TRANSFER_POSTED;
        match_queue_add(&peer->posted, transfer);
    }
    transfer->target = target;
    transfer->operand = operand;
    transfer->form = (uint8_t)form;
    batch_join(batch, transfer);
    if (transfer->state == TRANSFER_STAGED) {
        receive_complete(transfer);
        return;
    }
    if (transfer->state == TRANSFER_RTS_RECEIVED)
        cts_send(transfer);
    if (peer->endpoint->ops->expect)
        peer->endpoint->ops->expect(peer->endpoint);
}

/* Handles a message's first frame: finds the posted receive, or queues the message as
 * unexpected. */
static struct transfer *message_begin(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer = match_queue_find(&peer->posted, &frame->envelope);

    if (transfer) {
        const struct frame *own = &transfer->message.frame;

        if (!calls_agree(transfer->batch, peer, &own->envelope, own->total, frame))
            return NULL;
        match_queue_remove(&peer->posted, transfer);
    } else {
        if (failure_is_known(peer->context, frame->envelope.comm) ||
            !(transfer = transfer_take(peer, &frame->envelope, frame->total)))
            return NULL;
        transfer->receiving = true;
        match_queue_add(&peer->unexpected, transfer);
        if (!LIST_EMPTY(&peer->context->p2p.probes))
            probes_notify(peer, &frame->envelope);
    }
    transfer->state = TRANSFER_RTS_RECEIVED;
    transfer->message.frame.id = frame->id;
    return transfer;
}

/* The usual short message: whole, awaited, and free to go to its target. */
static bool whole_deliver(struct peer *peer, const struct frame *frame, const char *payload)
{
    struct transfer *transfer = TAILQ_FIRST(match_queue_bucket(&peer->posted, &frame->envelope));

    if (!transfer || frame->length != transfer->message.frame.total ||
        frame->length != frame->total ||
        memcmp(&transfer->message.frame.envelope, &frame->envelope, sizeof(frame->envelope)) != 0 ||
        transfer->batch->staged || (transfer != transfer->batch->first && target_is_busy(transfer)))
        return false;
    match_queue_remove(&peer->posted, transfer);
    bytes_apply(transfer, 0, payload, frame->length);
    credit_return(peer, frame->length + MESSAGE_COST_BYTES);
    transfer_end(transfer);
    return true;
}

static struct transfer *eager_begin(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer = frame->total < peer->window ? message_begin(peer, frame) : NULL;

    if (!transfer || ((!transfer->batch || target_is_busy(transfer)) && !staging_take(transfer)))
        return NULL;
    assembly_begin(transfer);
    return transfer;
}

static struct transfer *partial_find(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, &peer->partial, assembling)
        if (transfer->message.frame.id == frame->id &&
            transfer->message.frame.total == frame->total &&
            transfer->message.frame.envelope.comm == frame->envelope.comm)
            break;
    return transfer;
}

static void fragment_take(struct transfer *transfer, const struct frame *frame, const char *payload)
{
    if (payload && transfer->staging)
        memcpy(transfer->staging + frame->offset, payload, frame->length);
    else if (payload)
        bytes_apply(transfer, frame->offset, payload, frame->length);
    transfer->received += frame->length;
    if (frame->kind == FRAME_EAGER)
        transfer->charged += fragment_cost(frame);
    if (transfer->received < frame->total)
        return;
    TAILQ_REMOVE(&transfer->peer->partial, transfer, assembling);
    if (transfer->batch)
        receive_complete(transfer);
    else
        transfer->state = TRANSFER_STAGED;
}

static void window_widen(struct peer *peer, size_t bytes)
{
    size_t more = peer_widen(peer, bytes);

    if (more > 0)
        control_send(peer, FRAME_CREDIT, &(struct frame){ .total = more });
}

/* A frame that finds no transfer belongs to a failed communicator, and is dropped. */
void transfer_deliver(const struct transport_host *host, int rank, const struct frame *frame,
                      const char *payload)
{
    struct peer *peer = peer_get(host->context, rank);
    struct transfer *transfer;
    /* The transport has put the payload in place already (transfer_target()). Such a frame belongs
     * to a message that has begun, even if the frame claims to be a whole message. */
    bool is_placed = !payload && frame->length > 0;

    if (!peer)
        return;
    switch (frame->kind) {
    case FRAME_EAGER:
        if (!is_placed && whole_deliver(peer, frame, payload))
            break;
        transfer = is_placed || frame->length < frame->total ? partial_find(peer, frame) : NULL;
        if (transfer || (transfer = eager_begin(peer, frame)))
            fragment_take(transfer, frame, payload);
        else
            credit_return(peer, fragment_cost(frame));
        break;
    case FRAME_DATA:
        if ((transfer = partial_find(peer, frame)))
            fragment_take(transfer, frame, payload);
        break;
    case FRAME_RTS:
        window_widen(peer, frame->total);
        if ((transfer = message_begin(peer, frame)) && transfer->batch)
            cts_send(transfer);
        break;
    case FRAME_CTS:
        cts_take(peer, frame);
        break;
    case FRAME_CREDIT:
        peer->credit += frame->total;
        break;
    case FRAME_QUERY:
        mismatch_answer_query(peer, &frame->envelope, peer->credit == frame->total);
        break;
    default:
        break;
    }
}

/* The transfer that a whole message belongs to, which is no longer being assembled. */
static struct transfer *whole_begin(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer;

    if (frame->kind == FRAME_DATA && (transfer = partial_find(peer, frame))) {
        TAILQ_REMOVE(&peer->partial, transfer, assembling);
        if (transfer->staging)
            staging_give(transfer);
        return transfer;
    }
    if (frame->kind != FRAME_EAGER)
        return NULL;
    if ((transfer = message_begin(peer, frame)))
        transfer->charged = fragment_cost(frame);
    else
        credit_return(peer, fragment_cost(frame));
    return transfer;
}

void transfer_deliver_whole(const struct transport_host *host, int rank, const struct frame *frame,
                            const char *payload, struct ticket ticket)
{
    struct peer *peer = peer_get(host->context, rank);
    struct transfer *transfer = NULL;

    if (!peer)
        return;
    if (ticket.kind == TICKET_LOAN || frame->kind != FRAME_EAGER ||
        !whole_deliver(peer, frame, payload))
        transfer = whole_begin(peer, frame);
    if (!transfer) {
        peer->endpoint->ops->release(peer->endpoint, ticket);
        return;
    }
    transfer->staging = (char *)payload;
    transfer->ticket = ticket;
    transfer->received = frame->total;
    transfer->state = TRANSFER_STAGED;
    if (transfer->batch)
        receive_complete(transfer);
    /* The program's own message may wait for hours, and the sender has few slots. */
    else if (frame->envelope.round_id == ROUND_POINT_TO_POINT)
        staging_copy(transfer);
}

char *transfer_target(struct context *context, int rank, const struct frame *frame,
                      struct held_buffer *buffer)
{
    const struct transfer *transfer = partial_find(peer_find(context, rank), frame);

    if (!transfer || (frame->kind != FRAME_DATA && (frame->kind != FRAME_EAGER || buffer)))
        return NULL;
    if (transfer->staging)
        return buffer ? NULL : transfer->staging;
    if (transfer->operand || transfer->form)
        return NULL;
    if (buffer)
        *buffer = buffer_around(transfer->batch, transfer->target, frame->total);
    return !buffer || buffer->holder ? transfer->target : NULL;
}
