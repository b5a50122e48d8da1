/* The life of a channel: its making, its fall back to TCP, its failure and its end. */
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    MAX_ORDERED_BYTES = 64 << 10,
    /* A peer's exit breaks its connections before its link ends, and releasing its GPU and its
     * pinned memory may come in between. */
    FAILURE_GRACE_MS = 10000,
    PING_MS = 1000,
    MIN_PONGS = 3,
};

static bool state_uses_link(enum channel_state state)
{
    return state != CHANNEL_NEW && state != CHANNEL_OPEN && state != CHANNEL_CLOSED;
}

void channel_set_state(struct fabric_channel *channel, enum channel_state state)
{
    channel->fabric->link_users += state_uses_link(state) - state_uses_link(channel->state);
    channel->state = state;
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
    channel_set_state(channel, CHANNEL_CLOSED);
    channel_disconnect(channel);
    for (int i = 0; i < channel->strand_count; i++)
        strand_abandon(&channel->strands[i]);
}

void channel_break(struct fabric_channel *channel, const char *cause)
{
    struct error text;

    error_format(&text, "%s failed between them: %s", channel->fabric->plan->name, cause);
    channel_set_state(channel, CHANNEL_CLOSED);
    channel_disconnect(channel);
    channel->fabric->host->engine->broken(channel->channel.rank, text.text);
}

/* Before any data has been sent. With an empty queue, this calls nothing that a send may not. */
void channel_give_up(struct fabric_channel *channel, const char *cause)
{
    if (channel->fabric->plan->required) {
        channel_break(channel, cause);
        return;
    }
    channel_set_state(channel, CHANNEL_ON_LINK);
    channel_disconnect(channel);
    channel->connected = channel->channel.lends = false;
    for (struct outgoing *outgoing; (outgoing = TAILQ_FIRST(&channel->queue));) {
        TAILQ_REMOVE(&channel->queue, outgoing, queued);
        if (channel->link->ops->send(channel->link, outgoing))
            channel->fabric->host->engine->sent(outgoing);
    }
}

void channel_fail(struct fabric_channel *channel, const char *cause)
{
    if (!channel_sends(channel))
        return;
    channel_set_state(channel, CHANNEL_FAILING);
    channel->failure = cause;
    channel->due_ms = clock_ms() + FAILURE_GRACE_MS;
    /* The answer to an earlier ping may be older than the failure. */
    channel->pongs = channel->pinged ? -1 : 0;
    channel_make_busy(channel);
}

static void channel_ping(struct fabric_channel *channel)
{
    channel->pinged = true;
    link_tell(channel, LINK_PING, NULL, 0);
}

/* A peer that still answers has not exited, so the fabric is to blame. */
static void failure_confirm(struct fabric_channel *channel, int64_t now_ms)
{
    if (channel->pongs <= 0 && now_ms < channel->due_ms) {
        if (!channel->pinged)
            channel_ping(channel);
    } else if (channel->proven) {
        link_tell(channel, LINK_REFUSAL, channel->failure, strlen(channel->failure));
        channel_break(channel, channel->failure);
    } else {
        struct error cause;

        error_format(&cause, "a probe to %s failed: %s",
                     table_node_of(channel->fabric->table, channel->channel.rank)->name,
                     channel->failure);
        channel_refuse(channel, cause.text);
    }
}

/* A provider may retry for ever, and a peer may be away for hours. So a fabric counts as dead only
 * if nothing is acknowledged while the peer, which polls it, keeps answering on the link. */
void channel_watch(struct fabric_channel *channel, int64_t now_ms)
{
    bool waiting = !channel->proven;

    if (channel->state == CHANNEL_FAILING)
        failure_confirm(channel, now_ms);
    if (!channel_sends(channel))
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
        channel->due_ms = now_ms + PING_MS;
        channel_ping(channel);
    }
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
