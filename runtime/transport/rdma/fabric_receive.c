/* The receive side of the RDMA transport. Checks each packet, whether from the fabric or
 * retransmitted from a journal, drops duplicates, and applies each lane's packets in order. */
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

#define MALFORMED "a packet was malformed"

struct held_packet {
    LIST_ENTRY(held_packet) others;
    size_t size;
    struct packet_header header; /* the rest follows */
};

static void packet_apply(struct lane *lane, const struct packet_header *header, size_t size)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    const struct frame *frame = (const struct frame *)(header + 1);
    size_t body = size - sizeof(*header);

    lane->received++;
    lane->unacked_bytes += size;
    if (header->urgent || lane->received - lane->acked >= WINDOW_PACKETS / 2 ||
        lane->unacked_bytes >= WINDOW_BYTES / 2) {
        lane->must_ack = true;
        endpoint_make_busy(endpoint);
    }
    if (header->kind == PACKET_FRAGMENT && body >= sizeof(*frame) &&
        frame->length == body - sizeof(*frame) && frame_is_within(frame))
        endpoint->fabric->host->deliver(endpoint->fabric->host, endpoint->endpoint.rank, frame,
                                        (const char *)(frame + 1));
    else if (header->kind == PACKET_RGET && body == sizeof(struct rget_note) &&
             frame->length <= RGET_BYTES && frame_is_within(frame) &&
             lane->get_count < LANE_RGETS && lane->rail->nic->reads)
        get_add(lane, (const struct rget_note *)frame);
    else if (header->kind == PACKET_RETURN && body == sizeof(uint64_t))
        rget_returned(lane, *(const uint64_t *)(header + 1));
    else
        endpoint_fail(endpoint, MALFORMED);
}

static struct held_packet *held_find(const struct lane *lane, uint32_t number)
{
    struct held_packet *held;

    LIST_FOREACH (held, &lane->held, others)
        if (held->header.number == number)
            break;
    return held;
}

/* A provider may complete a short packet before an earlier long one. Copying the short packet keeps
 * its receive buffer free for the long one. */
static void packet_hold(struct lane *lane, const struct packet_header *header, size_t size)
{
    if (held_find(lane, header->number))
        return;
    struct held_packet *held = malloc(offsetof(struct held_packet, header) + size);

    if (!held) {
        endpoint_fail(lane->endpoint, "out of memory");
        return;
    }
    held->size = size;
    memcpy((char *)held + offsetof(struct held_packet, header), header, size);
    LIST_INSERT_HEAD(&lane->held, held, others);
}

static void packet_order(struct lane *lane, const struct packet_header *header, size_t size)
{
    int32_t lead = (int32_t)(header->number - lane->received);

    /* PACKET_RETURN is sent even when the window is full, so there is some slack. */
    if (lead >= 4 * WINDOW_PACKETS)
        endpoint_fail(lane->endpoint, MALFORMED);
    else if (lead > 0)
        packet_hold(lane, header, size);
    if (lead != 0)
        return;
    packet_apply(lane, header, size);
    for (struct held_packet *held; (held = held_find(lane, lane->received)); free(held)) {
        LIST_REMOVE(held, others);
        packet_apply(lane, &held->header, held->size);
    }
}

/* Anybody can reach an endpoint, so a packet that lacks its key is dropped silently. */
void packet_take(struct fabric *fabric, const char *bytes, size_t size)
{
    const struct packet_header *header = (const struct packet_header *)bytes;

    if (size < sizeof(*header) || header->rank >= fabric->host->table->rank_count)
        return;
    struct fabric_endpoint *endpoint = fabric->endpoints[header->rank];

    if (!endpoint || !endpoint->connected || header->key != endpoint->own_key ||
        header->lane >= endpoint->lane_count)
        return;
    struct lane *lane = &endpoint->lanes[header->lane];

    /* A packet may overtake what its sender said on the link. */
    endpoint_probe(endpoint);
    lane->heard = true;
    endpoint->peer_proven |= header->kind != PACKET_ACK;
    lane_confirm(lane, header->acknowledged);
    if (header->kind != PACKET_ACK)
        packet_order(lane, header, size);
}
