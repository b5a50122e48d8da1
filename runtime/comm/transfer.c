#include "comm/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "comm/failure.h"
#include "comm/lane.h"
#include "comm/pool.h"

enum frame_kind {
    FRAME_EAGER,
    FRAME_OFFER,
    FRAME_ASK,
    FRAME_DATA,
    FRAME_CREDIT
};

enum {
    MESSAGE_COST_BYTES = 256, /* what an early message takes beyond its payload */
    /* A message this small is never interleaved with another, so it needs no ID. */
    UNNUMBERED_BYTES = 128,
    STREAMED_BLOCK_BYTES = 1024,
};

int transfers_remote;
static struct transfer *spares;

static inline struct transfer *transfer_take(struct peer *peer, const struct envelope *envelope,
                                             size_t total)
{
    struct transfer *transfer = spares;

    if (transfer) {
        spares = transfer->next_in_round;
    } else if (!(transfer = malloc(sizeof(*transfer)))) {
        failure_for_memory();
        return NULL;
    }
    transfer->message.frame = (struct frame){ .envelope = *envelope, .total = total };
    transfer->peer = peer;
    transfer->lane = NULL;
    transfer->staging = NULL;
    transfer->received = 0;
    return transfer;
}

static void transfer_give(struct transfer *transfer)
{
    if (transfer->staging)
        pool_give(transfer->staging, transfer->message.frame.total);
    transfer->next_in_round = spares;
    spares = transfer;
}

static void round_join(struct lane *lane, struct transfer *transfer)
{
    transfer->lane = lane;
    transfer->next_in_round = NULL;
    *lane->round_end = transfer;
    lane->round_end = &transfer->next_in_round;
    lane->pending++;
    transfers_remote += transfer->peer->remote;
}

static void transfer_settle(struct transfer *transfer, enum transfer_state state)
{
    transfer->state = state;
    transfers_remote -= transfer->peer->remote;
    lane_transfer_ended(transfer->lane);
}

static void control_send(struct peer *peer, enum frame_kind kind, const struct frame *about)
{
    struct transfer *control = transfer_take(peer, &about->envelope, about->total);

    if (!control)
        return;
    control->message.frame.kind = kind;
    control->message.frame.id = about->id;
    control->message.data = NULL;
    control->message.ordered = true;
    if (peer->channel->ops->send(peer->channel, &control->message))
        transfer_give(control);
}

void transfer_send(struct lane *lane, struct peer *peer, const struct envelope *envelope,
                   const char *data, size_t bytes)
{
    struct transfer *transfer = transfer_take(peer, envelope, bytes);
    struct channel *channel = peer->channel;
    size_t cost = bytes + MESSAGE_COST_BYTES;

    if (!transfer)
        return;
    bool ordered = envelope->step == STEP_POINT_TO_POINT;
    bool eager = cost <= peer->credit && !(ordered && bytes > channel->max_ordered_bytes);

    transfer->receiving = false;
    transfer->message.data = bytes ? data : NULL;
    transfer->message.ordered = ordered && eager;
    if (!eager || bytes > UNNUMBERED_BYTES) {
        peer->last_id = peer->last_id % UINT32_MAX + 1;
        transfer->message.frame.id = peer->last_id;
    }
    if (!eager) {
        transfer->state = TRANSFER_OFFERED;
        TAILQ_INSERT_TAIL(&peer->offered, transfer, waiting);
        control_send(peer, FRAME_OFFER, &transfer->message.frame);
    } else {
        peer->credit -= cost;
        transfer->state = TRANSFER_SENDING;
        if (channel->ops->send(channel, &transfer->message)) {
            transfer_give(transfer);
            return;
        }
    }
    round_join(lane, transfer);
}

void transfer_sent(struct outgoing *outgoing)
{
    struct transfer *transfer = (struct transfer *)outgoing;

    if (transfer->lane)
        transfer_settle(transfer, TRANSFER_DONE);
    else
        transfer_give(transfer);
}

static void offer_redeem(struct peer *peer, uint32_t id)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, &peer->offered, waiting)
        if (transfer->message.frame.id == id)
            break;
    if (!transfer)
        return;
    TAILQ_REMOVE(&peer->offered, transfer, waiting);
    transfer->state = TRANSFER_SENDING;
    transfer->message.frame.kind = FRAME_DATA;
    if (peer->channel->ops->send(peer->channel, &transfer->message))
        transfer_settle(transfer, TRANSFER_DONE);
}

static bool ranges_overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
    return a && b && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* Whether an earlier operation of the round has yet to use what this receive uses. */
static bool target_is_busy(const struct transfer *transfer)
{
    size_t bytes = transfer->message.frame.total;

    for (const struct transfer *earlier = transfer->lane->round_first; earlier != transfer;
         earlier = earlier->next_in_round) {
        size_t length = earlier->message.frame.total;

        if (earlier->state == TRANSFER_DONE)
            continue;
        if (earlier->receiving
                ? ranges_overlap(transfer->target, bytes, earlier->target, length) ||
                      ranges_overlap(transfer->target, bytes, earlier->operand, length) ||
                      ranges_overlap(transfer->operand, bytes, earlier->target, length)
                : ranges_overlap(transfer->target, bytes, earlier->message.data, length))
            return true;
    }
    return false;
}

static void reduce_streaming(const struct gcoll_request *request, char *target, const char *operand,
                             const char *bytes, size_t length)
{
    _Alignas(64) char block[STREAMED_BLOCK_BYTES];

    for (size_t done = 0, part; done < length; done += part) {
        part = length - done < sizeof(block) ? length - done : sizeof(block);
        request->reduce(block, operand + done, bytes + done, part >> request->element_shift);
        stream_copy(target + done, block, part);
    }
    stream_fence();
}

static void bytes_apply(const struct transfer *transfer, size_t offset, const char *bytes,
                        size_t length)
{
    const struct gcoll_request *request = transfer->lane->request;
    const char *operand = transfer->operand;
    char *target = transfer->target;

    if (length == 0)
        return;
    if (!operand)
        lane_store(transfer->lane, target + offset, bytes, length);
    else if (transfer->lane->streams && operand != target)
        reduce_streaming(request, target + offset, operand + offset, bytes, length);
    else
        request->reduce(target + offset, operand + offset, bytes, length >> request->element_shift);
}

static inline void credit_return(struct peer *peer, size_t bytes)
{
    peer->owed += bytes + MESSAGE_COST_BYTES;
    if (peer->owed >= peer->window / 4) {
        control_send(peer, FRAME_CREDIT, &(struct frame){ .total = peer->owed });
        peer->owed = 0;
    }
}

/* The whole message is here, and so is its receive. */
static void receive_complete(struct transfer *transfer)
{
    if (transfer->on_credit)
        credit_return(transfer->peer, transfer->message.frame.total);
    if (transfer->staging && target_is_busy(transfer)) {
        transfer_settle(transfer, TRANSFER_STAGED);
        return;
    }
    if (transfer->staging)
        bytes_apply(transfer, 0, transfer->staging, transfer->message.frame.total);
    transfer_settle(transfer, TRANSFER_DONE);
}

static bool staging_take(struct transfer *transfer)
{
    transfer->staging = pool_take(transfer->message.frame.total);
    if (!transfer->staging)
        failure_for_memory();
    return transfer->staging;
}

static void assembly_begin(struct transfer *transfer)
{
    transfer->state = TRANSFER_PARTIAL;
    TAILQ_INSERT_TAIL(&transfer->peer->partial, transfer, assembling);
}

static void offer_accept(struct transfer *transfer)
{
    transfer->state = TRANSFER_ON_OFFER;
    if (target_is_busy(transfer) && !staging_take(transfer))
        return;
    assembly_begin(transfer);
    control_send(transfer->peer, FRAME_ASK, &transfer->message.frame);
}

static struct transfer *envelope_find(struct transfer_list *list, const struct envelope *wanted)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, list, waiting) {
        const struct envelope *own = &transfer->message.frame.envelope;

        if (own->number == wanted->number && own->step == wanted->step &&
            own->piece == wanted->piece && own->comm == wanted->comm)
            break;
    }
    return transfer;
}

static bool calls_agree(struct lane *lane, const struct peer *peer, const struct envelope *own,
                        size_t bytes, const struct frame *theirs)
{
    if (own->call == theirs->envelope.call && own->extent == theirs->envelope.extent &&
        bytes == theirs->total)
        return true;
    failure_for_mismatch(lane->request, peer->rank, &theirs->envelope);
    return false;
}

void transfer_recv(struct lane *lane, struct peer *peer, const struct envelope *envelope,
                   char *target, const char *operand, size_t bytes)
{
    struct transfer *transfer = envelope_find(&peer->early, envelope);

    if (transfer) {
        if (!calls_agree(lane, peer, envelope, bytes, &transfer->message.frame))
            return;
        TAILQ_REMOVE(&peer->early, transfer, waiting);
    } else {
        if (!(transfer = transfer_take(peer, envelope, bytes)))
            return;
        transfer->receiving = true;
        transfer->state = TRANSFER_POSTED;
        TAILQ_INSERT_TAIL(&peer->posted, transfer, waiting);
    }
    transfer->target = target;
    transfer->operand = operand;
    round_join(lane, transfer);
    if (transfer->state == TRANSFER_STAGED) {
        receive_complete(transfer);
        return;
    }
    if (transfer->state == TRANSFER_ON_OFFER)
        offer_accept(transfer);
    if (peer->remote)
        peer->channel->ops->expect(peer->channel);
}

/* The first that is heard of a message: finds its receive, or keeps it as early. */
static struct transfer *message_begin(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer = envelope_find(&peer->posted, &frame->envelope);

    if (transfer) {
        const struct frame *own = &transfer->message.frame;

        if (!calls_agree(transfer->lane, peer, &own->envelope, own->total, frame))
            return NULL;
        TAILQ_REMOVE(&peer->posted, transfer, waiting);
    } else {
        if (!(transfer = transfer_take(peer, &frame->envelope, frame->total)))
            return NULL;
        transfer->receiving = true;
        TAILQ_INSERT_TAIL(&peer->early, transfer, waiting);
    }
    transfer->state = TRANSFER_ON_OFFER;
    transfer->message.frame.id = frame->id;
    transfer->on_credit = frame->kind == FRAME_EAGER;
    return transfer;
}

/* The usual short message: whole, awaited, and free to go to its target. */
static bool whole_deliver(struct peer *peer, const struct frame *frame, const char *payload)
{
    struct transfer *transfer = TAILQ_FIRST(&peer->posted);

    if (!transfer || frame->length != transfer->message.frame.total ||
        frame->length != frame->total ||
        memcmp(&transfer->message.frame.envelope, &frame->envelope, sizeof(frame->envelope)) != 0 ||
        target_is_busy(transfer))
        return false;
    TAILQ_REMOVE(&peer->posted, transfer, waiting);
    bytes_apply(transfer, 0, payload, frame->length);
    credit_return(peer, frame->length);
    transfer_settle(transfer, TRANSFER_DONE);
    return true;
}

static struct transfer *eager_begin(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer = frame->total < peer->window ? message_begin(peer, frame) : NULL;

    if (!transfer || ((!transfer->lane || target_is_busy(transfer)) && !staging_take(transfer)))
        return NULL;
    assembly_begin(transfer);
    return transfer;
}

static struct transfer *partial_find(struct peer *peer, const struct frame *frame)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, &peer->partial, assembling)
        if (transfer->message.frame.id == frame->id &&
            transfer->message.frame.total == frame->total)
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
    if (transfer->received < frame->total)
        return;
    TAILQ_REMOVE(&transfer->peer->partial, transfer, assembling);
    if (transfer->lane)
        receive_complete(transfer);
    else
        transfer->state = TRANSFER_STAGED;
}

/* A frame that finds no transfer belongs to a failed communicator, and is dropped. */
void transfer_deliver(int rank, const struct frame *frame, const char *payload)
{
    struct peer *peer = peer_get(rank);
    struct transfer *transfer;

    if (!peer)
        return;
    switch (frame->kind) {
    case FRAME_EAGER:
        if (whole_deliver(peer, frame, payload))
            break;
        transfer = frame->length < frame->total ? partial_find(peer, frame) : NULL;
        if (transfer || (transfer = eager_begin(peer, frame)))
            fragment_take(transfer, frame, payload);
        break;
    case FRAME_DATA:
        if ((transfer = partial_find(peer, frame)))
            fragment_take(transfer, frame, payload);
        break;
    case FRAME_OFFER:
        if ((transfer = message_begin(peer, frame)) && transfer->lane)
            offer_accept(transfer);
        break;
    case FRAME_ASK:
        offer_redeem(peer, frame->id);
        break;
    case FRAME_CREDIT:
        peer->credit += frame->total;
        break;
    default:
        break;
    }
}

char *transfer_landing(int rank, const struct frame *frame)
{
    const struct transfer *transfer = partial_find(runtime.peers[rank], frame);

    if (!transfer || (frame->kind != FRAME_EAGER && frame->kind != FRAME_DATA))
        return NULL;
    if (transfer->staging)
        return transfer->staging + frame->offset;
    return transfer->operand ? NULL : transfer->target + frame->offset;
}

static void round_release(struct lane *lane)
{
    for (struct transfer *transfer = lane->round_first, *next; transfer; transfer = next) {
        next = transfer->next_in_round;
        transfer_give(transfer);
    }
    lane->round_first = NULL;
    lane->round_end = &lane->round_first;
}

void transfers_finish(struct lane *lane)
{
    for (const struct transfer *each = lane->round_first; each; each = each->next_in_round)
        if (each->state == TRANSFER_STAGED)
            bytes_apply(each, 0, each->staging, each->message.frame.total);
    round_release(lane);
}

void transfers_cancel(struct lane *lane)
{
    for (struct transfer *each = lane->round_first; each; each = each->next_in_round) {
        struct peer *peer = each->peer;

        if (each->state == TRANSFER_SENDING)
            peer->channel->ops->cancel(peer->channel, &each->message);
        else if (each->state == TRANSFER_OFFERED)
            TAILQ_REMOVE(&peer->offered, each, waiting);
        else if (each->state == TRANSFER_POSTED)
            TAILQ_REMOVE(&peer->posted, each, waiting);
        else if (each->state == TRANSFER_PARTIAL)
            TAILQ_REMOVE(&peer->partial, each, assembling);
        if (transfer_is_pending(each))
            transfers_remote -= peer->remote;
    }
    round_release(lane);
}
