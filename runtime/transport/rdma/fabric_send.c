/* The send side of the RDMA transport. Cuts messages into packets, stripes large ones over the
 * lanes within each lane's window, and keeps each packet in the journal until it is
 * acknowledged. */
#include <errno.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10,
    /* Peers delay acknowledgements, to save packets, until this much memory is held for them. */
    URGENT_BYTES = 4 << 20,
    /* With no more than this in flight, a provider has no reason to queue a short packet. */
    INJECT_BACKLOG_BYTES = 32 << 10,
};

void outgoing_part_left(struct outgoing **owner)
{
    struct outgoing *outgoing = *owner;

    *owner = NULL;
    if (outgoing && --outgoing->writing == 0 && outgoing->taken)
        outgoing->sent(outgoing);
}

static void packet_retire(struct packet *packet)
{
    if (packet->unacked || packet->in_use || packet->owner)
        return;
    TAILQ_REMOVE(&packet->lane->packets, packet, others);
    slot_give(packet->lane->endpoint->fabric, packet);
}

static void packet_finished(struct work *work)
{
    struct packet *packet = (struct packet *)work;
    struct lane *lane = packet->lane;

    lane_count_posted(lane, -1);
    packet->in_use = false;
    if (work->error) {
        endpoint_fail(lane->endpoint, work->error);
    } else {
        lane->proven = true;
        outgoing_part_left(&packet->owner);
    }
    packet_retire(packet);
}

static void packet_post(struct packet *packet)
{
    struct lane *lane = packet->lane;
    struct sge from = { (char *)packet->header, packet->bytes, slot_region(packet, lane->rail) };
    int result = lane->endpoint->fabric->driver->send(lane->connection, &packet->work, from);

    lane->stalled = result < 0 ? packet : NULL;
    if (result == 0)
        lane_count_posted(lane, 1);
    else if (result != -EAGAIN)
        endpoint_fail(lane->endpoint, strerror(-result));
}

static bool packet_is_injected(const struct packet *packet)
{
    const struct lane *lane = packet->lane;
    size_t limit = lane->endpoint->fabric->driver->inject_bytes;

    return !lane->stalled &&
           (limit == SIZE_MAX ||
            (packet->bytes <= limit && lane->unconfirmed_bytes <= INJECT_BACKLOG_BYTES));
}

static struct packet *packet_make(struct lane *lane, size_t payload_bytes)
{
    struct fabric *fabric = lane->endpoint->fabric;
    struct packet *packet = slot_take(fabric, payload_bytes);

    if (packet && slot_region(packet, lane->rail))
        return packet;
    int cause = errno;

    if (packet)
        slot_give(fabric, packet);
    error_format(&fabric->memory_problem, "no more memory can be registered (%s)", strerror(cause));
    limits_explain(cause, &fabric->memory_problem);
    endpoint_fail(lane->endpoint, fabric->memory_problem.text);
    return NULL;
}

/* The lane must have room to post. False if the endpoint has failed for lack of memory. */
bool packet_send(struct lane *lane, enum packet_kind kind, const void *head, size_t head_bytes,
                 const void *payload, size_t payload_bytes, struct outgoing *owner)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    struct packet *packet = packet_make(lane, payload_bytes);

    if (!packet)
        return false;
    *packet->header = (struct packet_header){
        .key = endpoint->peer_key,
        .rank = endpoint->fabric->host->rank,
        .number = lane->sent,
        .acknowledged = lane->received,
        .kind = kind,
        .lane = (uint8_t)(lane - endpoint->lanes),
        .urgent = endpoint->fabric->slot_bytes_taken > URGENT_BYTES,
    };
    if (head_bytes > 0)
        memcpy(packet->header + 1, head, head_bytes);
    if (payload)
        memcpy((char *)(packet->header + 1) + head_bytes, payload, payload_bytes);
    packet->work.finished = packet_finished;
    packet->lane = lane;
    packet->bytes = sizeof(*packet->header) + head_bytes + payload_bytes;
    packet->in_use = true;
    packet->unacked = kind != PACKET_ACK;
    if (packet->unacked) {
        slot_record(packet, endpoint->endpoint.rank, endpoint->link_rail);
        lane->sent++;
        lane->unconfirmed_bytes += packet->bytes;
    }
    lane->acked = lane->received;
    lane->unacked_bytes = 0;
    lane->must_ack = false;
    TAILQ_INSERT_TAIL(&lane->packets, packet, others);
    packet_post(packet);
    packet->owner = packet_is_injected(packet) ? NULL : owner;
    if (packet->owner)
        owner->writing++;
    endpoint_make_busy(endpoint);
    return true;
}

static void packet_release(struct packet *packet)
{
    /* Before any later store fills the slot anew. */
    atomic_store_explicit(&packet->entry->unacked, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    packet->lane->unconfirmed_bytes -= packet->unacked ? packet->bytes : 0;
    packet->unacked = false;
    packet_retire(packet);
}

void lane_confirm(struct lane *lane, uint32_t acknowledged)
{
    uint32_t news = acknowledged - lane->confirmed;

    if (news > lane->sent - lane->confirmed)
        return;
    lane->confirmed = acknowledged;
    lane->endpoint->moved |= news > 0;
    for (struct packet *each = TAILQ_FIRST(&lane->packets), *next; each && news; each = next) {
        next = TAILQ_NEXT(each, others);
        if (each->unacked) {
            news--;
            packet_release(each);
        }
    }
}

/* The peer has gone. It may have received all that the NIC took, and exited before the NIC reported
 * the completions. */
void lane_abandon(struct lane *lane)
{
    for (struct packet *each = TAILQ_FIRST(&lane->packets), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (each != lane->stalled)
            outgoing_part_left(&each->owner);
        packet_release(each);
    }
}

static bool lane_has_room(const struct lane *lane, const struct outgoing *outgoing)
{
    return lane_may_post(lane, 1) && lane->sent - lane->confirmed < WINDOW_PACKETS &&
           lane->unconfirmed_bytes < WINDOW_BYTES &&
           (!outgoing->buffer.holder || lane->rgets < LANE_RGETS);
}

/* Round robin, so a slow rail gets only what its window lets through. */
static struct lane *lane_next(struct fabric_endpoint *endpoint, const struct outgoing *outgoing,
                              bool striped)
{
    for (int i = 0; i < (striped ? endpoint->lane_count : 1); i++) {
        struct lane *lane =
            &endpoint->lanes[striped ? endpoint->stripes++ % endpoint->lane_count : 0];

        if (lane_has_room(lane, outgoing))
            return lane;
    }
    return NULL;
}

/* True once the lanes have taken the whole message. */
static bool message_dispatch(struct fabric_endpoint *endpoint, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    size_t total = outgoing->data ? frame->total : 0;
    bool striped = endpoint->lane_count > 1 && !outgoing->ordered && total >= MIN_STRIPED_BYTES;

    do {
        struct lane *lane =
            endpoint->state == ENDPOINT_OPEN ? lane_next(endpoint, outgoing, striped) : NULL;
        size_t left = total - frame->offset;

        if (!lane)
            return false;
        if (!outgoing->buffer.holder || !rget_offer(lane, outgoing)) {
            size_t limit = lane->rail->nic->fragment_bytes;

            frame->length = (uint32_t)(left < limit ? left : limit);
            if (!packet_send(lane, PACKET_FRAGMENT, frame, sizeof(*frame),
                             left ? outgoing->data + frame->offset : NULL, frame->length, outgoing))
                return false;
        }
        frame->offset += frame->length;
    } while (frame->offset < total);
    outgoing->taken = true;
    return true;
}

bool fabric_send(struct endpoint *base, struct outgoing *outgoing)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    if (endpoint->state == ENDPOINT_NEW)
        endpoint_greet(endpoint);
    if (endpoint->state == ENDPOINT_ON_LINK)
        return endpoint->link->ops->send(endpoint->link, outgoing);
    outgoing->writing = 0;
    outgoing->taken = false;
    if (TAILQ_EMPTY(&endpoint->queue) && message_dispatch(endpoint, outgoing))
        return outgoing->writing == 0;
    TAILQ_INSERT_TAIL(&endpoint->queue, outgoing, queued);
    if (endpoint->state == ENDPOINT_OPEN)
        endpoint_make_busy(endpoint);
    return false;
}

void fabric_cancel(struct endpoint *base, struct outgoing *outgoing)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    if (endpoint->state == ENDPOINT_ON_LINK) {
        endpoint->link->ops->cancel(endpoint->link, outgoing);
        return;
    }
    if (!outgoing->taken)
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
    for (int i = 0; i < endpoint->lane_count; i++) {
        struct packet *packet;

        TAILQ_FOREACH (packet, &endpoint->lanes[i].packets, others)
            if (packet->owner == outgoing)
                packet->owner = NULL;
    }
    if (outgoing->buffer.holder)
        rgets_revoke(endpoint->fabric, outgoing);
}

/* True if a message, or an RDMA read, has ended. */
bool endpoint_advance(struct fabric_endpoint *endpoint)
{
    struct outgoing *outgoing;
    bool moved = false;

    if (endpoint->state == ENDPOINT_PROBING)
        moved = endpoint_prove(endpoint);
    for (int i = 0; i < endpoint->lane_count && endpoint_sends(endpoint); i++) {
        struct lane *lane = &endpoint->lanes[i];

        if (lane->stalled)
            packet_post(lane->stalled);
        if (lane->get_count > 0)
            moved |= gets_advance(lane);
    }
    while ((outgoing = TAILQ_FIRST(&endpoint->queue)) && message_dispatch(endpoint, outgoing)) {
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
        if (outgoing->writing == 0)
            outgoing->sent(outgoing);
        moved = true;
    }
    for (int i = 0; i < endpoint->lane_count && endpoint_sends(endpoint); i++)
        if (endpoint->lanes[i].must_ack && lane_may_post(&endpoint->lanes[i], 1))
            packet_send(&endpoint->lanes[i], PACKET_ACK, NULL, 0, NULL, 0, NULL);
    return moved;
}
