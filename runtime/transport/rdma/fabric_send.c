/* The send side of the RDMA transport. Cuts messages into packets, and stripes large ones over the
 * sequences within each one's window. Keeps each packet in the journal until it is acknowledged,
 * and posts it again if its lane closes before that. */
#include <errno.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10,
    /* With no more than this in flight, a provider has no reason to queue a short packet. */
    INJECT_BACKLOG_BYTES = 32 << 10,
    /* More than any MTU, so that a lane that loses only long packets stays closed. It must fit
     * every module's packet. */
    LONG_PROBE_BYTES = 12 << 10,
};

void outgoing_part_left(struct outgoing **owner)
{
    struct outgoing *outgoing = *owner;

    *owner = NULL;
    if (outgoing && --outgoing->writing == 0 && outgoing->taken)
        outgoing->sent(outgoing);
}

static void packet_finished(struct work *work)
{
    struct packet *packet = (struct packet *)work;
    struct connection *connection = packet->connection;

    connection_count_posted(connection, -1);
    packet->connection = NULL;
    if (work->error && connection->lane)
        lane_fail(connection->lane, work->error);
    if (!packet->sequence)
        slot_give(connection->rail->fabric, packet);
    else if (!work->error)
        outgoing_part_left(&packet->owner);
}

static void endpoint_fail_for_memory(struct fabric_endpoint *endpoint)
{
    struct error error;
    int cause = errno;

    error_format(&error, "no more memory can be registered (%s)", strerror(cause));
    limits_explain(cause, &error);
    endpoint_fail(endpoint, error.text);
}

/* The lane must have room. False if the NIC has not taken the packet. */
static bool packet_post(struct packet *packet, struct lane *lane)
{
    struct connection *connection = lane->connection;
    struct sge from = { (char *)packet->header, packet->bytes,
                        slot_region(packet, connection->rail) };

    if (!from.region) {
        endpoint_fail_for_memory(lane->endpoint);
        return false;
    }
    packet->header->share = connection->rail->share;
    packet->header->generation = (uint8_t)lane->generation;
    packet->header->arrived = lane->arrived;
    packet->work.finished = packet_finished;
    int result = lane->endpoint->fabric->driver->send(connection, &packet->work, from);

    lane->refused = result < 0;
    if (result < 0) {
        if (result != -EAGAIN)
            lane_fail(lane, strerror(-result));
        return false;
    }
    connection_count_posted(connection, 1);
    host_count_fabric(lane->endpoint->fabric->host, lane->rail_index, packet->bytes);
    packet->connection = connection;
    packet->lane = lane;
    lane->left += packet->header->kind <= PACKET_PROBE;
    return true;
}

static bool packet_is_injected(const struct packet *packet)
{
    const struct sequence *sequence = packet->sequence;
    size_t limit = sequence->endpoint->fabric->driver->inject_bytes;

    return packet->lane &&
           (limit == SIZE_MAX ||
            (packet->bytes <= limit && sequence->unconfirmed_bytes <= INJECT_BACKLOG_BYTES));
}

/* NULL if the endpoint has failed for lack of memory. */
static struct packet *packet_make(struct sequence *sequence, enum packet_kind kind,
                                  size_t head_bytes, size_t payload_bytes)
{
    struct fabric_endpoint *endpoint = sequence->endpoint;
    struct packet *packet = slot_take(endpoint->fabric, payload_bytes);

    if (!packet) {
        endpoint_fail_for_memory(endpoint);
        return NULL;
    }
    *packet->header = (struct packet_header){
        .key = endpoint->peer_key,
        .rank = endpoint->fabric->host->rank,
        .number = sequence->sent,
        .acknowledged = sequence->received,
        .kind = kind,
        .sequence = (uint8_t)(sequence - endpoint->sequences),
    };
    packet->bytes = sizeof(*packet->header) + head_bytes + payload_bytes;
    packet->sequence = NULL;
    packet->lane = NULL;
    return packet;
}

static void sequence_note_acked(struct sequence *sequence)
{
    sequence->acked = sequence->received;
    sequence->unacked_bytes = 0;
    sequence->must_ack = false;
}

static uint32_t share_of(const struct lane *lane)
{
    return WINDOW_PACKETS >> lane->share;
}

/* The sequence's lane must have room. False if the endpoint has failed for lack of memory. Peers
 * delay acknowledgements, to save packets, unless they are told that it matters. */
bool packet_send(struct sequence *sequence, enum packet_kind kind, const void *head,
                 size_t head_bytes, const void *payload, size_t payload_bytes,
                 struct outgoing *owner)
{
    struct fabric_endpoint *endpoint = sequence->endpoint;
    struct fabric *fabric = endpoint->fabric;
    struct lane *lane = sequence->lane;
    struct packet *packet = packet_make(sequence, kind, head_bytes, payload_bytes);

    if (!packet)
        return false;
    memcpy(packet->header + 1, head, head_bytes);
    if (payload)
        memcpy((char *)(packet->header + 1) + head_bytes, payload, payload_bytes);
    sequence->sent++;
    sequence->unconfirmed_bytes += packet->bytes;
    sequence->urged = fabric->recorded_bytes + packet->bytes > fabric->slot_budget / 2 ||
                      (lane->share && payload_bytes > SHORT_PAYLOAD_BYTES &&
                       sequence->sent - sequence->confirmed >= share_of(lane) / 2);
    packet->header->urgent = sequence->urged;
    packet->sequence = sequence;
    slot_record(fabric, packet, endpoint->endpoint.rank);
    sequence_note_acked(sequence);
    TAILQ_INSERT_TAIL(&sequence->packets, packet, others);
    if (sequence->unposted || !packet_post(packet, lane)) {
        sequence->unposted++;
        endpoint_make_busy(endpoint);
    }
    packet->owner = packet_is_injected(packet) ? NULL : owner;
    if (packet->owner)
        owner->writing++;
    endpoint_mark_used(endpoint);
    fabric->idle_since_ns = 0;
    fabric->has_suspense = true;
    return true;
}

/* Sends a packet that has no number. False if it must be tried again. */
static bool signal_send(struct sequence *sequence, struct lane *lane, enum packet_kind kind)
{
    struct fabric_endpoint *endpoint = sequence->endpoint;
    size_t bytes = kind == PACKET_PONG ? endpoint->sequence_count * sizeof(uint32_t)
                   : kind == PACKET_PROBE && lane->failures ? LONG_PROBE_BYTES
                                                            : 0;
    struct packet *packet = lane_may_post(lane, 1) ? packet_make(sequence, kind, 0, bytes) : NULL;

    if (!packet)
        return false;
    memset(packet->header + 1, 0, bytes);
    for (int i = 0; kind == PACKET_PONG && i < endpoint->sequence_count; i++)
        ((uint32_t *)(packet->header + 1))[i] = endpoint->sequences[i].received;
    if (packet_post(packet, lane))
        return true;
    slot_give(endpoint->fabric, packet);
    return false;
}

/* Takes the packet out of its sequence and the journal. */
static void packet_forget(struct sequence *sequence, struct packet *packet)
{
    slot_erase(sequence->endpoint->fabric, packet);
    TAILQ_REMOVE(&sequence->packets, packet, others);
    packet->sequence = NULL;
    packet->owner = NULL;
    if (!packet->connection)
        slot_give(sequence->endpoint->fabric, packet);
}

void sequence_confirm(struct sequence *sequence, uint32_t acknowledged)
{
    if (acknowledged - sequence->confirmed > sequence->sent - sequence->confirmed)
        return;
    while (sequence->confirmed != acknowledged) {
        struct packet *packet = TAILQ_FIRST(&sequence->packets);
        struct outgoing *owner = packet->owner;

        sequence->confirmed++;
        sequence->moved = true;
        sequence->unconfirmed_bytes -= packet->bytes;
        sequence->unposted -= !packet->lane;
        packet_forget(sequence, packet);
        outgoing_part_left(&owner);
    }
}

/* A provider may hold the packet for as long as its rail is dead, so a copy takes its place. */
static struct packet *packet_replace(struct packet *old)
{
    struct sequence *sequence = old->sequence;
    size_t body = old->bytes - sizeof(*old->header);
    size_t head_bytes = body < sizeof(struct frame) ? body : sizeof(struct frame);
    struct packet *packet = packet_make(sequence, old->header->kind, head_bytes, body - head_bytes);

    if (!packet)
        return NULL;
    memcpy(packet->header, old->header, old->bytes);
    packet->sequence = sequence;
    packet->owner = old->owner;
    slot_record(sequence->endpoint->fabric, packet, sequence->endpoint->endpoint.rank);
    TAILQ_INSERT_AFTER(&sequence->packets, old, packet, others);
    packet_forget(sequence, old);
    return packet;
}

static void sequence_repost(struct sequence *sequence)
{
    for (struct packet *each = TAILQ_FIRST(&sequence->packets);
         each && lane_may_post(sequence->lane, 1); each = TAILQ_NEXT(each, others)) {
        if (each->lane)
            continue;
        if ((each->connection && !(each = packet_replace(each))) ||
            !packet_post(each, sequence->lane))
            return;
        sequence->unposted--;
    }
}

/* How much payload the sequence's next packet may have; -1 if it must wait. Beyond the receiver's
 * share or the rank's budget, one urgent packet may be in flight. Its acknowledgement brings the
 * delayed ones, and no peer is starved by others that do not poll. */
static ptrdiff_t sequence_room(const struct sequence *sequence, size_t wanted)
{
    const struct fabric *fabric = sequence->endpoint->fabric;
    const struct lane *lane = sequence->lane;
    uint32_t in_flight = sequence->sent - sequence->confirmed;

    if (!lane_may_post(lane, 1) || sequence->unposted || in_flight >= WINDOW_PACKETS ||
        sequence->unconfirmed_bytes >= WINDOW_BYTES)
        return -1;
    size_t limit = lane->connection->rail->nic->fragment_bytes;
    size_t bytes = wanted < limit ? wanted : limit;
    bool over_budget = fabric->recorded_bytes + bytes > fabric->slot_budget;

    if ((over_budget || (bytes > SHORT_PAYLOAD_BYTES && in_flight >= share_of(lane))) &&
        in_flight > 0 && sequence->urged)
        return -1;
    return over_budget && bytes > SHORT_PAYLOAD_BYTES ? SHORT_PAYLOAD_BYTES : (ptrdiff_t)bytes;
}

/* Round robin, so a slow rail gets only what its window lets through. A sequence that another's
 * lane carries is left out, or that lane would get two turns. */
static struct sequence *sequence_next(struct fabric_endpoint *endpoint,
                                      const struct outgoing *outgoing, size_t wanted, bool reads)
{
    struct sequence *first = endpoint->sequences;
    bool striped = endpoint->sequence_count > 1 && !outgoing->ordered && outgoing->data &&
                   outgoing->frame.total >= MIN_STRIPED_BYTES;

    for (int i = 0;
         endpoint->state == ENDPOINT_OPEN && i < (striped ? endpoint->sequence_count : 1); i++) {
        int index = striped ? (int)(endpoint->stripes++ % endpoint->sequence_count) : 0;
        struct sequence *sequence = &first[index];
        bool is_spare =
            sequence->lane && sequence->lane >= endpoint->lanes + endpoint->sequence_count;

        if ((!striped || sequence->lane == &endpoint->lanes[index] || is_spare) &&
            sequence_room(sequence, wanted) >= 0 && (!reads || sequence->rgets < SEQUENCE_RGETS))
            return sequence;
    }
    return NULL;
}

static bool fragment_send(struct sequence *sequence, struct outgoing *outgoing, struct frame *frame,
                          size_t left)
{
    ptrdiff_t bytes = sequence_room(sequence, left);

    if (bytes < 0)
        return false;
    frame->length = (uint32_t)bytes;
    return packet_send(sequence, PACKET_FRAGMENT, frame, sizeof(*frame),
                       left ? outgoing->data + frame->offset : NULL, frame->length, outgoing);
}

/* Sends a packet with the message's bytes from the frame's offset towards `end`, and sets the
 * frame's length. False if there is no room. */
bool fragment_copy(struct fabric_endpoint *endpoint, struct outgoing *outgoing, struct frame *frame,
                   uint64_t end)
{
    struct sequence *sequence = sequence_next(endpoint, outgoing, end - frame->offset, false);

    return sequence && fragment_send(sequence, outgoing, frame, end - frame->offset);
}

/* True once the sequences have taken the whole message. */
static bool message_dispatch(struct fabric_endpoint *endpoint, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    size_t total = outgoing->data ? frame->total : 0;
    bool reads = outgoing->buffer.holder;

    do {
        size_t left = total - frame->offset;
        struct sequence *sequence = sequence_next(endpoint, outgoing, left, reads);

        if (!sequence || !((reads && rget_offer(sequence, outgoing)) ||
                           fragment_send(sequence, outgoing, frame, left)))
            return false;
        frame->offset += frame->length;
    } while (frame->offset < total);
    outgoing->taken = true;
    return true;
}

bool fabric_send(struct endpoint *base, struct outgoing *outgoing)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    if (endpoint->state == ENDPOINT_NEW) {
        endpoint_begin(endpoint);
        lanes_open(endpoint);
    }
    if (endpoint->state == ENDPOINT_ON_LINK)
        return endpoint->link->ops->send(endpoint->link, outgoing);
    outgoing->writing = 0;
    outgoing->taken = false;
    if (TAILQ_EMPTY(&endpoint->queue) && message_dispatch(endpoint, outgoing))
        return outgoing->writing == 0;
    TAILQ_INSERT_TAIL(&endpoint->queue, outgoing, queued);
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
    for (int i = 0; i < endpoint->sequence_count; i++) {
        struct packet *packet;

        TAILQ_FOREACH (packet, &endpoint->sequences[i].packets, others)
            if (packet->owner == outgoing)
                packet->owner = NULL;
    }
    if (outgoing->buffer.holder)
        rgets_revoke(endpoint->fabric, outgoing);
}

/* Without a lane the acknowledgement is dropped: a peer that misses it pings. */
static void sequence_acknowledge(struct sequence *sequence)
{
    struct lane *lane = sequence->came_on && sequence->came_on->state == LANE_UP ? sequence->came_on
                                                                                 : sequence->lane;

    if (!lane || signal_send(sequence, lane, PACKET_ACK))
        sequence_note_acked(sequence);
}

/* A provider dials anew for each probe that it refuses. That would slow the lanes that work, so the
 * next attempt waits for the next check, or for a packet on the lane. */
static void lane_pay(struct lane *lane)
{
    if (lane->refused && lane->failures && lane->endpoint->sequences[0].lane)
        return;
    while (lane->owed) {
        enum packet_kind kind = __builtin_ctz(lane->owed);

        if (!signal_send(lane->endpoint->sequences, lane, kind))
            return;
        lane->owed &= ~(1 << kind);
        lane->pinged |= kind == PACKET_PING;
    }
}

/* True if a message, or an RDMA read, has ended. */
bool endpoint_advance(struct fabric_endpoint *endpoint)
{
    struct outgoing *outgoing;
    bool moved = false;

    if ((!endpoint->sequences[0].lane || endpoint->asked_lanes) && endpoint_is_live(endpoint) &&
        endpoint_has_work(endpoint)) {
        lanes_open(endpoint);
        moved = !endpoint_is_live(endpoint);
    }
    if (endpoint->state == ENDPOINT_FAILING) {
        endpoint_refuse(endpoint, endpoint->failure ? endpoint->failure : "out of memory");
        moved = true;
    }
    if (!endpoint_is_live(endpoint))
        return moved;
    for (int i = 0; i < endpoint->lane_count; i++)
        lane_pay(&endpoint->lanes[i]);
    for (int i = 0; i < endpoint->sequence_count; i++) {
        if (endpoint->sequences[i].unposted)
            sequence_repost(&endpoint->sequences[i]);
        if (endpoint->sequences[i].get_count > 0)
            moved |= gets_advance(&endpoint->sequences[i]);
    }
    if (endpoint->unread_rgets > 0)
        moved |= rgets_copy_unread(endpoint);
    while ((outgoing = TAILQ_FIRST(&endpoint->queue)) && message_dispatch(endpoint, outgoing)) {
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
        if (outgoing->writing == 0)
            outgoing->sent(outgoing);
        moved = true;
    }
    for (int i = 0; i < endpoint->sequence_count; i++)
        if (endpoint->sequences[i].must_ack)
            sequence_acknowledge(&endpoint->sequences[i]);
    return moved;
}
