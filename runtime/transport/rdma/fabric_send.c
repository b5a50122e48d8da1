/* Cutting messages into packets, within each strand's window. */
#include <errno.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10,
    /* Peers are slow to acknowledge, which saves packets, until this much memory waits for them. */
    URGENT_BYTES = 4 << 20,
    /* With no more than this on its way, a provider has no reason to queue a short packet. */
    PROMPT_BACKLOG_BYTES = 32 << 10,
};

void outgoing_part_left(struct fabric *fabric, struct outgoing **owner)
{
    struct outgoing *outgoing = *owner;

    *owner = NULL;
    if (outgoing && --outgoing->writing == 0 && outgoing->taken)
        fabric->host->engine->sent(outgoing);
}

static void packet_retire(struct packet *packet)
{
    if (packet->owed || packet->in_use || packet->owner)
        return;
    TAILQ_REMOVE(&packet->strand->packets, packet, others);
    slot_give(packet->strand->channel->fabric, packet);
}

static void packet_finished(struct work *work)
{
    struct packet *packet = (struct packet *)work;
    struct strand *strand = packet->strand;

    strand_count_posted(strand, -1);
    packet->in_use = false;
    if (work->error) {
        channel_fail(strand->channel, work->error);
    } else {
        strand->proven = true;
        outgoing_part_left(strand->channel->fabric, &packet->owner);
    }
    packet_retire(packet);
}

static void packet_post(struct packet *packet)
{
    struct strand *strand = packet->strand;
    struct extent from = { (char *)packet->header, packet->bytes,
                           slot_region(packet, strand->rail) };
    int result = strand->channel->fabric->driver->send(strand->connection, &packet->work, from);

    strand->stalled = result < 0 ? packet : NULL;
    if (result == 0)
        strand_count_posted(strand, 1);
    else if (result != -EAGAIN)
        channel_fail(strand->channel, strerror(-result));
}

static bool packet_is_prompt(const struct packet *packet)
{
    const struct strand *strand = packet->strand;
    size_t limit = strand->channel->fabric->driver->prompt_bytes;

    return !strand->stalled &&
           (limit == SIZE_MAX ||
            (packet->bytes <= limit && strand->unconfirmed_bytes <= PROMPT_BACKLOG_BYTES));
}

static struct packet *packet_make(struct strand *strand, size_t payload_bytes)
{
    struct fabric *fabric = strand->channel->fabric;
    struct packet *packet = slot_take(fabric, payload_bytes);
    static struct error problem;

    if (packet && slot_region(packet, strand->rail))
        return packet;
    int cause = errno;

    if (packet)
        slot_give(fabric, packet);
    error_format(&problem, "no more memory can be registered (%s)", strerror(cause));
    limits_explain(cause, &problem);
    channel_fail(strand->channel, problem.text);
    return NULL;
}

/* The strand must have room to post. False if the channel has failed for lack of memory. */
bool packet_send(struct strand *strand, enum packet_kind kind, const void *head, size_t head_bytes,
                 const void *payload, size_t payload_bytes, struct outgoing *owner)
{
    struct fabric_channel *channel = strand->channel;
    struct packet *packet = packet_make(strand, payload_bytes);

    if (!packet)
        return false;
    *packet->header = (struct packet_header){
        .key = channel->peer_key,
        .rank = channel->fabric->rank,
        .number = strand->sent,
        .acknowledged = strand->received,
        .kind = kind,
        .strand = (uint8_t)(strand - channel->strands),
        .urgent = channel->fabric->slot_bytes_taken > URGENT_BYTES,
    };
    if (head_bytes > 0)
        memcpy(packet->header + 1, head, head_bytes);
    if (payload)
        memcpy((char *)(packet->header + 1) + head_bytes, payload, payload_bytes);
    packet->work.finished = packet_finished;
    packet->strand = strand;
    packet->bytes = sizeof(*packet->header) + head_bytes + payload_bytes;
    packet->in_use = true;
    packet->owed = kind != PACKET_ACK;
    if (packet->owed) {
        slot_owe(packet, channel->channel.rank, channel->link_rail);
        strand->sent++;
        strand->unconfirmed_bytes += packet->bytes;
    }
    strand->told = strand->received;
    strand->untold_bytes = 0;
    strand->must_tell = false;
    TAILQ_INSERT_TAIL(&strand->packets, packet, others);
    packet_post(packet);
    packet->owner = packet_is_prompt(packet) ? NULL : owner;
    if (packet->owner)
        owner->writing++;
    channel_make_busy(channel);
    return true;
}

static void packet_forgive(struct packet *packet)
{
    /* Before any later store fills the slot anew. */
    atomic_store_explicit(&packet->entry->owed, 0, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    packet->strand->unconfirmed_bytes -= packet->owed ? packet->bytes : 0;
    packet->owed = false;
    packet_retire(packet);
}

void strand_confirm(struct strand *strand, uint32_t acknowledged)
{
    uint32_t news = acknowledged - strand->confirmed;

    if (news > strand->sent - strand->confirmed)
        return;
    strand->confirmed = acknowledged;
    strand->channel->moved |= news > 0;
    for (struct packet *each = TAILQ_FIRST(&strand->packets), *next; each && news; each = next) {
        next = TAILQ_NEXT(each, others);
        if (each->owed) {
            news--;
            packet_forgive(each);
        }
    }
}

/* The peer has gone. It may have had all that the NIC took, and left before the NIC could say so.
 */
void strand_abandon(struct strand *strand)
{
    for (struct packet *each = TAILQ_FIRST(&strand->packets), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (each != strand->stalled)
            outgoing_part_left(strand->channel->fabric, &each->owner);
        packet_forgive(each);
    }
}

static bool strand_has_room(const struct strand *strand, const struct outgoing *outgoing)
{
    return strand_may_post(strand, 1) && strand->sent - strand->confirmed < WINDOW_PACKETS &&
           strand->unconfirmed_bytes < WINDOW_BYTES &&
           (!outgoing->buffer.holder || strand->loans < STRAND_LOANS);
}

/* In turn, so a slow rail gets only what its window lets through. */
static struct strand *strand_next(struct fabric_channel *channel, const struct outgoing *outgoing,
                                  bool striped)
{
    for (int i = 0; i < (striped ? channel->strand_count : 1); i++) {
        struct strand *strand =
            &channel->strands[striped ? channel->stripes++ % channel->strand_count : 0];

        if (strand_has_room(strand, outgoing))
            return strand;
    }
    return NULL;
}

/* True once the strands have taken all of it. */
static bool message_dispatch(struct fabric_channel *channel, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    size_t total = outgoing->data ? frame->total : 0;
    bool striped = channel->strand_count > 1 && !outgoing->ordered && total >= MIN_STRIPED_BYTES;

    do {
        struct strand *strand =
            channel->state == CHANNEL_OPEN ? strand_next(channel, outgoing, striped) : NULL;
        size_t left = total - frame->offset;

        if (!strand)
            return false;
        if (!outgoing->buffer.holder || !loan_offer(strand, outgoing)) {
            size_t limit = strand->rail->nic->fragment_bytes;

            frame->length = (uint32_t)(left < limit ? left : limit);
            if (!packet_send(strand, PACKET_FRAGMENT, frame, sizeof(*frame),
                             left ? outgoing->data + frame->offset : NULL, frame->length, outgoing))
                return false;
        }
        frame->offset += frame->length;
    } while (frame->offset < total);
    outgoing->taken = true;
    return true;
}

bool fabric_send(struct channel *base, struct outgoing *outgoing)
{
    struct fabric_channel *channel = (struct fabric_channel *)base;

    if (channel->state == CHANNEL_NEW)
        channel_greet(channel);
    if (channel->state == CHANNEL_ON_LINK)
        return channel->link->ops->send(channel->link, outgoing);
    outgoing->writing = 0;
    outgoing->taken = false;
    if (TAILQ_EMPTY(&channel->queue) && message_dispatch(channel, outgoing))
        return outgoing->writing == 0;
    TAILQ_INSERT_TAIL(&channel->queue, outgoing, queued);
    if (channel->state == CHANNEL_OPEN)
        channel_make_busy(channel);
    return false;
}

void fabric_cancel(struct channel *base, struct outgoing *outgoing)
{
    struct fabric_channel *channel = (struct fabric_channel *)base;

    if (channel->state == CHANNEL_ON_LINK) {
        channel->link->ops->cancel(channel->link, outgoing);
        return;
    }
    if (!outgoing->taken)
        TAILQ_REMOVE(&channel->queue, outgoing, queued);
    for (int i = 0; i < channel->strand_count; i++) {
        struct packet *packet;

        TAILQ_FOREACH (packet, &channel->strands[i].packets, others)
            if (packet->owner == outgoing)
                packet->owner = NULL;
    }
    if (outgoing->buffer.holder)
        loans_revoke(channel->fabric, outgoing);
}

/* True if a message, or a pull, has ended. */
bool channel_advance(struct fabric_channel *channel)
{
    struct outgoing *outgoing;
    bool moved = false;

    if (channel->state == CHANNEL_PROBING)
        moved = channel_prove(channel);
    for (int i = 0; i < channel->strand_count && channel_sends(channel); i++) {
        struct strand *strand = &channel->strands[i];

        if (strand->stalled)
            packet_post(strand->stalled);
        if (strand->pull_count > 0)
            moved |= pulls_advance(strand);
    }
    while ((outgoing = TAILQ_FIRST(&channel->queue)) && message_dispatch(channel, outgoing)) {
        TAILQ_REMOVE(&channel->queue, outgoing, queued);
        if (outgoing->writing == 0)
            channel->fabric->host->engine->sent(outgoing);
        moved = true;
    }
    for (int i = 0; i < channel->strand_count && channel_sends(channel); i++)
        if (channel->strands[i].must_tell && strand_may_post(&channel->strands[i], 1))
            packet_send(&channel->strands[i], PACKET_ACK, NULL, 0, NULL, 0, NULL);
    return moved;
}
