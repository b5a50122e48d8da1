/* The receive side of the RDMA transport. Checks each packet, whether from the fabric or
 * retransmitted from a journal, drops duplicates, and applies each sequence's packets in order. */
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

#define MALFORMED "a packet was malformed"

enum {
    ROUND_PACKETS = 256
};

struct held_packet {
    LIST_ENTRY(held_packet) others;
    size_t size;
    struct packet_header header; /* the rest follows */
};

static void ack_owe(struct sequence *sequence)
{
    sequence->must_ack = true;
    endpoint_make_busy(sequence->endpoint);
}

static void packet_apply(struct sequence *sequence, const struct packet_header *header, size_t size)
{
    struct fabric_endpoint *endpoint = sequence->endpoint;
    const struct frame *frame = (const struct frame *)(header + 1);
    const struct rget_note *note = (const struct rget_note *)(header + 1);
    size_t body = size - sizeof(*header);

    sequence->received++;
    sequence->unacked_bytes += size;
    if (header->urgent || sequence->received - sequence->acked >= WINDOW_PACKETS / 2 ||
        sequence->unacked_bytes >= WINDOW_BYTES / 2)
        ack_owe(sequence);
    if (header->kind == PACKET_FRAGMENT && body >= sizeof(*frame) &&
        frame->length == body - sizeof(*frame) && frame_is_within(frame))
        endpoint->fabric->host->deliver(endpoint->fabric->host, endpoint->endpoint.rank, frame,
                                        (const char *)(frame + 1));
    else if (header->kind == PACKET_RGET && body == sizeof(*note) && frame->length <= RGET_BYTES &&
             frame_is_within(frame) && sequence->get_count < SEQUENCE_RGETS &&
             note->lane < (uint32_t)endpoint->lane_count)
        get_add(sequence, note);
    else if (header->kind == PACKET_RETURN && body == sizeof(struct rget_return))
        rget_returned(sequence, (const struct rget_return *)(header + 1));
    else
        endpoint_fail(endpoint, MALFORMED);
}

static struct held_packet *held_find(const struct sequence *sequence, uint32_t number)
{
    struct held_packet *held;

    LIST_FOREACH (held, &sequence->held, others)
        if (held->header.number == number)
            break;
    return held;
}

/* A packet may overtake one on another lane, or a longer one in a provider. Copying it keeps its
 * receive buffer free for the other. */
static void packet_hold(struct sequence *sequence, const struct packet_header *header, size_t size)
{
    if (held_find(sequence, header->number))
        return;
    struct held_packet *held = malloc(offsetof(struct held_packet, header) + size);

    if (!held) {
        endpoint_fail(sequence->endpoint, "out of memory");
        return;
    }
    held->size = size;
    memcpy((char *)held + offsetof(struct held_packet, header), header, size);
    LIST_INSERT_HEAD(&sequence->held, held, others);
}

void held_packets_drop(struct sequence *sequence)
{
    for (struct held_packet *held = LIST_FIRST(&sequence->held), *next; held; held = next) {
        next = LIST_NEXT(held, others);
        free(held);
    }
    LIST_INIT(&sequence->held);
}

static void packet_order(struct sequence *sequence, const struct packet_header *header, size_t size)
{
    int32_t lead = (int32_t)(header->number - sequence->received);

    /* PACKET_RETURN is sent even when the window is full, so there is some slack. */
    if (lead >= 4 * WINDOW_PACKETS)
        endpoint_fail(sequence->endpoint, MALFORMED);
    else if (lead > 0)
        packet_hold(sequence, header, size);
    else if (lead < 0)
        ack_owe(sequence);
    if (lead != 0)
        return;
    packet_apply(sequence, header, size);
    for (struct held_packet *held; sequence->endpoint->state == ENDPOINT_OPEN &&
                                   (held = held_find(sequence, sequence->received));
         free(held)) {
        LIST_REMOVE(held, others);
        packet_apply(sequence, &held->header, held->size);
    }
}

/* A NIC that finds no receive buffer makes the sender pause and repeat. So the senders of long
 * packets get equal shares of the buffers: less at once, and more only after a round. */
static void share_count(struct rail *rail, struct lane *lane)
{
    unsigned round = rail->long_packets++ / ROUND_PACKETS + 1;
    uint8_t share = 0;

    rail->senders += lane->counted_round != round;
    lane->counted_round = round;
    while (rail->senders * (WINDOW_PACKETS >> share) > rail->nic->receive_count &&
           WINDOW_PACKETS >> share > 1)
        share++;
    if (share > rail->share || rail->long_packets % ROUND_PACKETS == 0)
        rail->share = share;
    if (rail->long_packets % ROUND_PACKETS == 0)
        rail->senders = 0;
}

/* The ping may have overtaken what stands still, so every lane reports. */
void endpoint_take_ping(struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->lane_count; i++)
        if (endpoint->lanes[i].state >= LANE_PROBING)
            lane_owe(&endpoint->lanes[i], PACKET_PONG);
}

static void lane_hear(struct lane *lane, const struct packet_header *header, size_t size)
{
    struct rail *rail = lane->connection->rail;

    lane->arrived += header->kind <= PACKET_PROBE;
    lane->share = header->share;
    lane->moved |= header->arrived != lane->echoed;
    lane->echoed = header->arrived;
    if (header->kind == PACKET_PONG)
        lane->pinged = false;
    if (header->kind == PACKET_FRAGMENT && size > PACKET_OVERHEAD_BYTES + SHORT_PAYLOAD_BYTES &&
        rail->nic->acknowledges && !rail->nic->connection_receive_count)
        share_count(rail, lane);
    if (header->kind == PACKET_PROBE)
        lane_owe(lane, PACKET_PONG);
    if (lane->state == LANE_UP)
        return;
    lane->refused = false;
    /* A probe may overtake what its sender said through the agents. */
    lane_probe(lane);
    if (lane->echoed && lane->arrived)
        lane_come_up(lane);
}

static void pong_take(struct fabric_endpoint *endpoint, const uint32_t *received, size_t bytes)
{
    endpoint->answered = true;
    for (int i = 0; i < endpoint->sequence_count && (i + 1) * sizeof(*received) <= bytes; i++)
        sequence_confirm(&endpoint->sequences[i], received[i]);
}

/* Anybody can reach an endpoint, so a packet that lacks its key is dropped silently. */
void packet_take(struct fabric *fabric, struct rail *rail, const char *bytes, size_t size)
{
    const struct packet_header *header = (const struct packet_header *)bytes;
    struct fabric_endpoint *endpoint =
        size >= sizeof(*header) ? endpoint_find(fabric, header->rank) : NULL;

    if (!endpoint || !endpoint_is_live(endpoint) || header->key != endpoint->own_key ||
        header->sequence >= endpoint->sequence_count)
        return;
    struct sequence *sequence = &endpoint->sequences[header->sequence];
    struct lane *lane = rail ? lane_on_rail(endpoint, rail->index) : NULL;

    endpoint->heard |= rail != NULL;
    /* What comes late from an earlier connection is valid, but proves nothing about this one. */
    if (lane && lane->state >= LANE_CONNECTED && header->generation == (uint8_t)lane->generation)
        lane_hear(lane, header, size);
    sequence_confirm(sequence, header->acknowledged);
    if (header->kind < PACKET_PROBE) {
        if (endpoint->state != ENDPOINT_OPEN)
            endpoint_prove(endpoint, false);
        endpoint_mark_used(endpoint);
        sequence->came_on = lane;
        if (endpoint->state == ENDPOINT_OPEN)
            packet_order(sequence, header, size);
    } else if (header->kind == PACKET_PING) {
        endpoint_take_ping(endpoint);
    } else if (header->kind == PACKET_PONG) {
        pong_take(endpoint, (const uint32_t *)(header + 1), size - sizeof(*header));
    }
}
