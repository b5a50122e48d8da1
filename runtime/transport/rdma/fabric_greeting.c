/* What two ranks say about the fabric on their link.
 *
 * Each side sends HELLO with its addresses, connects to the other's, and sends READY. Both then
 * send a probe on each strand, and PROVEN once the probes have crossed. Neither sends data before
 * it has the other's PROVEN, so after an earlier REFUSAL both can still use the link. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp.h"

struct greeting {
    uint64_t key;
    uint32_t reads, strand_count;
    struct fabric_address addresses[];
};

static size_t greeting_bytes(const struct fabric_channel *channel)
{
    return sizeof(struct greeting) + channel->strand_count * sizeof(struct fabric_address);
}

void link_tell(struct fabric_channel *channel, enum link_kind kind, const void *data, size_t bytes)
{
    struct outgoing *outgoing = malloc(sizeof(*outgoing) + bytes);

    if (!outgoing) {
        channel->fabric->host->engine->broken(channel->channel.rank, "out of memory");
        return;
    }
    *outgoing = (struct outgoing){ .frame = { .total = bytes, .kind = kind },
                                   .data = bytes ? memcpy(outgoing + 1, data, bytes) : NULL,
                                   .ordered = true };
    if (channel->link->ops->send(channel->link, outgoing))
        free(outgoing);
}

bool fabric_link_sent(struct outgoing *outgoing)
{
    bool own = outgoing->frame.kind >= LINK_HELLO;

    if (own)
        free(outgoing);
    return own;
}

void channel_refuse(struct fabric_channel *channel, const char *cause)
{
    link_tell(channel, LINK_REFUSAL, cause, strlen(cause));
    if (!channel->fabric->plan->required)
        channel->fabric->host->fell_back(cause);
    channel_give_up(channel, cause);
}

static int greeting_fill(struct fabric_channel *channel, struct greeting *greeting,
                         struct error *error)
{
    struct fabric *fabric = channel->fabric;

    if (!fabric->usable) {
        *error = fabric->problem;
        return -1;
    }
    if (!greeting || getrandom(&channel->own_key, sizeof(channel->own_key), 0) < 0)
        return error_set(error, "out of memory or of random numbers");
    *greeting = (struct greeting){ channel->own_key, fabric->lends, channel->strand_count };
    for (int i = 0; i < channel->strand_count; i++) {
        struct strand *strand = &channel->strands[i];

        if (!(strand->rail = rail_get(fabric, strand->rail_index, error)) ||
            !(strand->connection =
                  fabric->driver->prepare(strand->rail->nic, &greeting->addresses[i], error)))
            return -1;
    }
    return descriptors_reserve(fabric->driver->descriptors * channel->strand_count, error);
}

void channel_greet(struct fabric_channel *channel)
{
    struct greeting *greeting = calloc(1, greeting_bytes(channel));
    struct error error;

    if (greeting_fill(channel, greeting, &error) < 0) {
        channel_refuse(channel, error.text);
    } else {
        channel_set_state(channel, CHANNEL_GREETED);
        link_tell(channel, LINK_HELLO, greeting, greeting_bytes(channel));
    }
    free(greeting);
}

static void greeting_take(struct fabric_channel *channel, const struct greeting *greeting,
                          size_t bytes)
{
    struct error error = { "the peer's greeting is malformed" };
    bool sound = bytes == greeting_bytes(channel);

    if (channel->state == CHANNEL_NEW)
        channel_greet(channel);
    if (channel->state != CHANNEL_GREETED)
        return;
    for (int i = 0; i < channel->strand_count && sound; i++)
        sound = greeting->addresses[i].length <= FABRIC_ADDRESS_BYTES &&
                channel->fabric->driver->connect(channel->strands[i].connection,
                                                 &greeting->addresses[i], &error) == 0;
    if (!sound) {
        channel_refuse(channel, error.text);
        return;
    }
    channel->connected = true;
    channel->peer_key = greeting->key;
    channel->channel.lends &= greeting->reads != 0;
    channel->link_rail = tcp_ordered_rail(channel->link);
    channel_set_state(channel, CHANNEL_CONNECTED);
    link_tell(channel, LINK_READY, NULL, 0);
}

void channel_probe(struct fabric_channel *channel)
{
    if (channel->state != CHANNEL_CONNECTED)
        return;
    for (int i = 0; i < channel->strand_count; i++)
        channel->strands[i].must_tell = true;
    channel_set_state(channel, CHANNEL_PROBING);
    channel->moved = true;
    channel_make_busy(channel);
}

/* True once the channel has opened. */
bool channel_prove(struct fabric_channel *channel)
{
    for (int i = 0; i < channel->strand_count; i++)
        if (!channel->strands[i].proven || !channel->strands[i].heard)
            return false;
    if (!channel->proven)
        link_tell(channel, LINK_PROVEN, NULL, 0);
    channel->proven = true;
    if (channel->peer_proven) {
        channel_set_state(channel, CHANNEL_OPEN);
        channel->moved = true;
    }
    return channel->peer_proven;
}

static void refusal_take(struct fabric_channel *channel, const char *cause)
{
    struct error text;

    error_format(&text, "on %s, %s",
                 table_node_of(channel->fabric->table, channel->channel.rank)->name, cause);
    if (channel->state >= CHANNEL_CLOSED)
        return;
    if (channel->proven && channel->peer_proven)
        channel_break(channel, text.text);
    else
        channel_give_up(channel, text.text);
}

static void ping_answer(struct fabric_channel *channel)
{
    for (int i = 0; i < channel->strand_count && channel->state == CHANNEL_OPEN; i++)
        channel->strands[i].must_tell = true;
    channel_make_busy(channel);
    link_tell(channel, LINK_PONG, NULL, 0);
}

static void link_message_take(struct fabric_channel *channel, enum link_kind kind, const char *data,
                              size_t bytes)
{
    switch (kind) {
    case LINK_HELLO:
        greeting_take(channel, (const struct greeting *)data, bytes);
        break;
    case LINK_READY:
        channel_probe(channel);
        break;
    case LINK_PROVEN:
        channel->peer_proven = true;
        break;
    case LINK_REFUSAL:
        refusal_take(channel, data);
        break;
    case LINK_PING:
        ping_answer(channel);
        break;
    case LINK_PONG:
        channel->pongs += channel->pinged;
        channel->pinged = false;
        break;
    case LINK_REPEAT:
        packet_take(channel->fabric, data, bytes);
        break;
    }
}

/* The fabric's own messages come whole and in order, though in pieces. */
bool fabric_link_deliver(struct channel *base, const struct frame *frame, const char *payload)
{
    struct fabric_channel *channel = (struct fabric_channel *)base;

    if (frame->kind < LINK_HELLO) {
        /* Data on another rail may overtake the refusal. */
        if (channel->state < CHANNEL_OPEN)
            channel_give_up(channel, "the peer has refused it");
        return false;
    }
    if (frame->offset == 0 && frame->total <= JOURNAL_CHUNK_BYTES) {
        free(channel->assembly);
        channel->assembly = calloc(1, frame->total + 1);
        channel->assembly_bytes = frame->total;
    }
    if (!channel->assembly || frame->total != channel->assembly_bytes) {
        channel->fabric->host->engine->broken(base->rank, "a message on its link was lost");
        return true;
    }
    memcpy(channel->assembly + frame->offset, payload, frame->length);
    if (frame->offset + frame->length == frame->total) {
        link_message_take(channel, frame->kind, channel->assembly, frame->total);
        free(channel->assembly);
        channel->assembly = NULL;
    }
    return true;
}
