/* Checking packets, from the fabric or from a journal, and taking each once and in its turn. */
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

#define MALFORMED "a packet was malformed"

struct held_packet {
    LIST_ENTRY(held_packet) others;
    size_t size;
    struct packet_header header; /* the rest follows */
};

static void packet_apply(struct strand *strand, const struct packet_header *header, size_t size)
{
    struct fabric_channel *channel = strand->channel;
    const struct frame *frame = (const struct frame *)(header + 1);
    size_t body = size - sizeof(*header);

    strand->received++;
    strand->untold_bytes += size;
    if (header->urgent || strand->received - strand->told >= WINDOW_PACKETS / 2 ||
        strand->untold_bytes >= WINDOW_BYTES / 2) {
        strand->must_tell = true;
        channel_make_busy(channel);
    }
    if (header->kind == PACKET_FRAGMENT && body >= sizeof(*frame) &&
        frame->length == body - sizeof(*frame) && frame_is_within(frame))
        channel->fabric->host->engine->deliver(channel->channel.rank, frame,
                                               (const char *)(frame + 1));
    else if (header->kind == PACKET_LOAN && body == sizeof(struct loan_note) &&
             frame->length <= LOAN_BYTES && frame_is_within(frame) &&
             strand->pull_count < STRAND_LOANS && strand->rail->nic->reads)
        pull_add(strand, (const struct loan_note *)frame);
    else if (header->kind == PACKET_RETURN && body == sizeof(uint64_t))
        loan_returned(strand, *(const uint64_t *)(header + 1));
    else
        channel_fail(channel, MALFORMED);
}

static struct held_packet *held_find(const struct strand *strand, uint32_t number)
{
    struct held_packet *held;

    LIST_FOREACH (held, &strand->held, others)
        if (held->header.number == number)
            break;
    return held;
}

/* A provider may finish a short packet before a long one. A copy keeps the inbox free for that one.
 */
static void packet_hold(struct strand *strand, const struct packet_header *header, size_t size)
{
    if (held_find(strand, header->number))
        return;
    struct held_packet *held = malloc(offsetof(struct held_packet, header) + size);

    if (!held) {
        channel_fail(strand->channel, "out of memory");
        return;
    }
    held->size = size;
    memcpy((char *)held + offsetof(struct held_packet, header), header, size);
    LIST_INSERT_HEAD(&strand->held, held, others);
}

static void packet_order(struct strand *strand, const struct packet_header *header, size_t size)
{
    int32_t lead = (int32_t)(header->number - strand->received);

    /* Returns of loans pass a full window, so there is some slack. */
    if (lead >= 4 * WINDOW_PACKETS)
        channel_fail(strand->channel, MALFORMED);
    else if (lead > 0)
        packet_hold(strand, header, size);
    if (lead != 0)
        return;
    packet_apply(strand, header, size);
    for (struct held_packet *held; (held = held_find(strand, strand->received)); free(held)) {
        LIST_REMOVE(held, others);
        packet_apply(strand, &held->header, held->size);
    }
}

/* Anybody can reach an endpoint, so what lacks the channel's key is dropped without a word. */
void packet_take(struct fabric *fabric, const char *bytes, size_t size)
{
    const struct packet_header *header = (const struct packet_header *)bytes;

    if (size < sizeof(*header) || header->rank >= fabric->table->rank_count)
        return;
    struct fabric_channel *channel = fabric->channels[header->rank];

    if (!channel || !channel->connected || header->key != channel->own_key ||
        header->strand >= channel->strand_count)
        return;
    struct strand *strand = &channel->strands[header->strand];

    /* A packet may overtake what its sender said on the link. */
    channel_probe(channel);
    strand->heard = true;
    channel->peer_proven |= header->kind != PACKET_ACK;
    strand_confirm(strand, header->acknowledged);
    if (header->kind != PACKET_ACK)
        packet_order(strand, header, size);
}
