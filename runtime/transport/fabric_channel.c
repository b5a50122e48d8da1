/* The life of a channel: its greeting on the link, its fall back to TCP, and its end.
 *
 * Each side sends HELLO with its addresses, connects to the other's, and sends READY. Neither uses
 * the fabric before it has the other's READY, so after a REFUSAL both can still use the link. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "step/bits.h"
#include "step/clock.h"
#include "transport/fabric_parts.h"
#include "transport/tcp.h"

enum {
    MAX_ORDERED_BYTES = 64 << 10,
    /* A peer's exit breaks its connections a moment before its link ends. */
    FAILURE_GRACE_MS = 300,
    PING_MS = 1000,
    MIN_PONGS = 3,
};

struct greeting {
    uint64_t key;
    uint32_t reads, strand_count;
    struct fabric_address addresses[];
};

static size_t greeting_bytes(const struct fabric_channel *channel)
{
    return sizeof(struct greeting) + channel->strand_count * sizeof(struct fabric_address);
}

static bool state_uses_link(enum channel_state state)
{
    return state != CHANNEL_NEW && state != CHANNEL_OPEN && state != CHANNEL_CLOSED;
}

static void state_set(struct fabric_channel *channel, enum channel_state state)
{
    channel->fabric->link_users += state_uses_link(state) - state_uses_link(channel->state);
    channel->state = state;
}

static void link_tell(struct fabric_channel *channel, enum link_kind kind, const void *data,
                      size_t bytes)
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

void channel_disconnect(struct fabric_channel *channel)
{
    for (int i = 0; i < channel->strand_count; i++) {
        struct strand *strand = &channel->strands[i];

        if (strand->connection)
            channel->fabric->driver->disconnect(strand->connection);
        pulls_abandon(strand);
        loans_abandon(strand);
    }
}

void channel_close(struct fabric_channel *channel)
{
    state_set(channel, CHANNEL_CLOSED);
    channel_disconnect(channel);
    for (int i = 0; i < channel->strand_count; i++)
        strand_abandon(&channel->strands[i]);
}

static void channel_break(struct fabric_channel *channel, const char *cause)
{
    struct error text;

    error_format(&text, "%s failed between them: %s", channel->fabric->plan->name, cause);
    state_set(channel, CHANNEL_CLOSED);
    channel_disconnect(channel);
    channel->fabric->host->engine->broken(channel->channel.rank, text.text);
}

/* Before any packet has been sent. With an empty queue, this calls nothing that a send may not. */
static void channel_give_up(struct fabric_channel *channel, const char *cause)
{
    if (channel->fabric->plan->required) {
        channel_break(channel, cause);
        return;
    }
    state_set(channel, CHANNEL_ON_LINK);
    channel_disconnect(channel);
    channel->connected = channel->channel.lends = false;
    for (struct outgoing *outgoing; (outgoing = TAILQ_FIRST(&channel->queue));) {
        TAILQ_REMOVE(&channel->queue, outgoing, queued);
        if (channel->link->ops->send(channel->link, outgoing))
            channel->fabric->host->engine->sent(outgoing);
    }
}

static void channel_refuse(struct fabric_channel *channel, const char *cause)
{
    link_tell(channel, LINK_REFUSAL, cause, strlen(cause));
    if (!channel->fabric->plan->required)
        channel->fabric->host->fell_back(cause);
    channel_give_up(channel, cause);
}

void channel_fail(struct fabric_channel *channel, const char *cause)
{
    if (channel->state != CHANNEL_OPEN)
        return;
    state_set(channel, CHANNEL_FAILING);
    channel->failure = cause;
    channel->due_ms = clock_ms() + FAILURE_GRACE_MS;
    channel_make_busy(channel);
}

/* A provider may retry for ever, and a peer may be away for hours. So a fabric counts as dead only
 * if nothing is acknowledged while the peer, which polls it, keeps answering on the link. */
void channel_watch(struct fabric_channel *channel, int64_t now_ms)
{
    bool waiting = false;

    if (channel->state == CHANNEL_FAILING && now_ms >= channel->due_ms) {
        link_tell(channel, LINK_REFUSAL, channel->failure, strlen(channel->failure));
        channel_break(channel, channel->failure);
    }
    if (channel->state != CHANNEL_OPEN)
        return;
    for (int i = 0; i < channel->strand_count; i++)
        waiting |= channel->strands[i].sent != channel->strands[i].confirmed;
    if (channel->moved || !waiting) {
        channel->moved = false;
        channel->pongs = 0;
        channel->due_ms = now_ms + PING_MS;
    } else if (channel->pongs >= MIN_PONGS &&
               (uint32_t)channel->pongs >= channel->fabric->plan->peer_timeout_ms / PING_MS) {
        channel_fail(channel, "nothing gets through, though TCP does; check the fabric, or use "
                              "--gcoll-transport=tcp");
    } else if (!channel->pinged && now_ms >= channel->due_ms) {
        channel->pinged = true;
        channel->due_ms = now_ms + PING_MS;
        link_tell(channel, LINK_PING, NULL, 0);
    }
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
        state_set(channel, CHANNEL_GREETED);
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
    state_set(channel, CHANNEL_CONNECTED);
    link_tell(channel, LINK_READY, NULL, 0);
}

void channel_begin(struct fabric_channel *channel)
{
    state_set(channel, CHANNEL_OPEN);
    channel->moved = true;
    channel_make_busy(channel);
}

static void refusal_take(struct fabric_channel *channel, const char *cause)
{
    struct error text;

    error_format(&text, "on %s, %s",
                 table_node_of(channel->fabric->table, channel->channel.rank)->name, cause);
    if (channel->state < CHANNEL_OPEN)
        channel_give_up(channel, text.text);
    else if (channel->state < CHANNEL_CLOSED)
        channel_break(channel, text.text);
}

static void ping_answer(struct fabric_channel *channel)
{
    for (int i = 0; i < channel->strand_count; i++)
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
        if (channel->state == CHANNEL_CONNECTED)
            channel_begin(channel);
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
        if (channel->state < CHANNEL_OPEN)
            channel_give_up(channel, "its libgcoll is too old for fabrics, or has refused");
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

static void fabric_expect(struct channel *base)
{
    struct fabric_channel *channel = (struct fabric_channel *)base;

    channel->fabric->idle_since_ns = 0;
    if (channel->state == CHANNEL_NEW)
        channel_greet(channel);
    if (channel->state == CHANNEL_ON_LINK)
        channel->link->ops->expect(channel->link);
}

/* What the peer had not seen arrive comes over the link, before its end. */
static bool fabric_has_ended(struct channel *base)
{
    struct channel *link = ((struct fabric_channel *)base)->link;

    return link->ops->has_ended(link);
}

static const struct channel_ops fabric_ops = {
    .send = fabric_send,
    .cancel = fabric_cancel,
    .expect = fabric_expect,
    .has_ended = fabric_has_ended,
};

struct channel *fabric_channel_create(struct fabric *fabric, struct channel *link)
{
    uint64_t rails = table_pair_fabric_rails(fabric->table, fabric->rank, link->rank);
    int count = bits_count(rails);
    struct fabric_channel *channel = calloc(1, sizeof(*channel) + count * sizeof(struct strand));

    if (!channel)
        return NULL;
    channel->channel =
        (struct channel){ &fabric_ops, link->rank,
                          count > 1 ? MAX_ORDERED_BYTES : link->max_ordered_bytes, fabric->lends };
    channel->fabric = fabric;
    channel->link = link;
    channel->strand_count = count;
    TAILQ_INIT(&channel->queue);
    for (int i = 0; i < count; i++) {
        struct strand *strand = &channel->strands[i];

        /* Pairs differ in the rail of their first strand, which carries all short messages. */
        strand->rail_index = bits_nth(rails, ((fabric->rank + link->rank) / 2 + i) % count);
        strand->channel = channel;
        TAILQ_INIT(&strand->packets);
        TAILQ_INIT(&strand->pulls);
    }
    fabric->channels[link->rank] = channel;
    SLIST_INSERT_HEAD(&fabric->all, channel, all);
    return &channel->channel;
}
