/* The life cycle of an RDMA endpoint: creation, fallback to TCP, failure detection and closing.
 * Pings on the TCP link tell a failed fabric from a peer that is busy or has exited. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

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

static bool state_uses_link(enum endpoint_state state)
{
    return state != ENDPOINT_NEW && state != ENDPOINT_OPEN && state != ENDPOINT_CLOSED;
}

void endpoint_set_state(struct fabric_endpoint *endpoint, enum endpoint_state state)
{
    endpoint->fabric->link_users += state_uses_link(state) - state_uses_link(endpoint->state);
    endpoint->state = state;
}

void endpoint_disconnect(struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->lane_count; i++) {
        struct lane *lane = &endpoint->lanes[i];

        if (lane->connection)
            endpoint->fabric->driver->disconnect(lane->connection);
        gets_abandon(lane);
        rgets_abandon(lane);
    }
}

void endpoint_close(struct fabric_endpoint *endpoint)
{
    endpoint_set_state(endpoint, ENDPOINT_CLOSED);
    endpoint_disconnect(endpoint);
    for (int i = 0; i < endpoint->lane_count; i++)
        lane_abandon(&endpoint->lanes[i]);
}

void endpoint_break(struct fabric_endpoint *endpoint, const char *cause)
{
    struct error text;

    error_format(&text, "%s failed between them: %s", endpoint->fabric->plan->name, cause);
    endpoint_set_state(endpoint, ENDPOINT_CLOSED);
    endpoint_disconnect(endpoint);
    endpoint_report_broken(endpoint, text.text);
}

/* Falls back to the link, or breaks the endpoint if the fabric is required. Only before any data
 * has been sent. With an empty queue, the fallback calls nothing that a send may not. */
void endpoint_give_up(struct fabric_endpoint *endpoint, const char *cause)
{
    if (endpoint->fabric->plan->required) {
        endpoint_break(endpoint, cause);
        return;
    }
    endpoint_set_state(endpoint, ENDPOINT_ON_LINK);
    endpoint_disconnect(endpoint);
    endpoint->connected = endpoint->endpoint.exposes = false;
    for (struct outgoing *outgoing; (outgoing = TAILQ_FIRST(&endpoint->queue));) {
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
        if (endpoint->link->ops->send(endpoint->link, outgoing))
            outgoing->sent(outgoing);
    }
}

void endpoint_fail(struct fabric_endpoint *endpoint, const char *cause)
{
    if (!endpoint_sends(endpoint))
        return;
    endpoint_set_state(endpoint, ENDPOINT_FAILING);
    endpoint->failure = cause;
    endpoint->due_ms = clock_ms() + FAILURE_GRACE_MS;
    /* The answer to an earlier ping may be older than the failure. */
    endpoint->pongs = endpoint->pinged ? -1 : 0;
    endpoint_make_busy(endpoint);
}

static void endpoint_ping(struct fabric_endpoint *endpoint)
{
    endpoint->pinged = true;
    link_tell(endpoint, LINK_PING, NULL, 0);
}

/* A peer that still answers has not exited, so the fabric is to blame. */
static void failure_confirm(struct fabric_endpoint *endpoint, int64_t now_ms)
{
    if (endpoint->pongs <= 0 && now_ms < endpoint->due_ms) {
        if (!endpoint->pinged)
            endpoint_ping(endpoint);
    } else if (endpoint->proven) {
        link_tell(endpoint, LINK_REFUSAL, endpoint->failure, strlen(endpoint->failure));
        endpoint_break(endpoint, endpoint->failure);
    } else {
        struct error cause;

        error_format(&cause, "a probe to %s failed: %s",
                     table_node_of(endpoint->fabric->host->table, endpoint->endpoint.rank)->name,
                     endpoint->failure);
        endpoint_refuse(endpoint, cause.text);
    }
}

/* A provider may retry for ever, and a peer may be away for hours. So a fabric counts as dead only
 * if nothing is acknowledged while the peer, which polls it, keeps answering on the link. */
void endpoint_watch(struct fabric_endpoint *endpoint, int64_t now_ms)
{
    bool waiting = !endpoint->proven;

    if (endpoint->state == ENDPOINT_FAILING)
        failure_confirm(endpoint, now_ms);
    if (!endpoint_sends(endpoint))
        return;
    for (int i = 0; i < endpoint->lane_count; i++)
        waiting |= endpoint->lanes[i].sent != endpoint->lanes[i].confirmed;
    if (endpoint->moved || !waiting) {
        endpoint->moved = false;
        endpoint->pongs = 0;
        endpoint->due_ms = now_ms + PING_MS;
    } else if (endpoint->pongs >= MIN_PONGS &&
               (uint32_t)endpoint->pongs >= endpoint->fabric->plan->peer_timeout_ms / PING_MS) {
        endpoint_fail(endpoint, "nothing gets through, though TCP does; check the fabric, or use "
                                "--gcoll-transport=tcp");
    } else if (!endpoint->pinged && now_ms >= endpoint->due_ms) {
        endpoint->due_ms = now_ms + PING_MS;
        endpoint_ping(endpoint);
    }
}

static void fabric_expect(struct endpoint *base)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    endpoint->fabric->idle_since_ns = 0;
    if (endpoint->state == ENDPOINT_NEW)
        endpoint_greet(endpoint);
    if (endpoint->state == ENDPOINT_ON_LINK)
        endpoint->link->ops->expect(endpoint->link);
}

/* The peer's unacknowledged packets are retransmitted over the link before the link ends. */
static bool fabric_has_ended(struct endpoint *base)
{
    struct endpoint *link = ((struct fabric_endpoint *)base)->link;

    return link->ops->has_ended(link);
}

static void fabric_link_changed(struct endpoint *base, const struct message *message, int fd)
{
    struct endpoint *link = ((struct fabric_endpoint *)base)->link;

    link->ops->link_changed(link, message, fd);
}

static const struct endpoint_ops endpoint_ops = { .send = fabric_send,
                                                  .cancel = fabric_cancel,
                                                  .has_ended = fabric_has_ended,
                                                  .expect = fabric_expect,
                                                  .link_changed = fabric_link_changed };

struct endpoint *fabric_connect(struct transport *transport, int rank)
{
    struct fabric *fabric = (struct fabric *)transport;
    uint64_t rails = table_pair_fabric_rails(fabric->host->table, fabric->host->rank, rank);
    int count = bits_count(rails);
    struct endpoint *link = fabric->links->ops->connect(fabric->links, rank);
    struct fabric_endpoint *endpoint =
        link ? calloc(1, sizeof(*endpoint) + count * sizeof(struct lane)) : NULL;

    if (!endpoint)
        return NULL;
    /* Under a limit on locked memory, a program's buffers could leave no room for the journal. */
    endpoint->endpoint = (struct endpoint){ &endpoint_ops, rank,
                                            count > 1 ? MAX_ORDERED_BYTES : link->max_ordered_bytes,
                                            fabric->lockable_bytes == RLIM_INFINITY };
    endpoint->fabric = fabric;
    endpoint->link = link;
    endpoint->lane_count = count;
    TAILQ_INIT(&endpoint->queue);
    for (int i = 0; i < count; i++) {
        struct lane *lane = &endpoint->lanes[i];

        /* Pairs differ in the rail of their first lane, which carries all short messages. */
        lane->rail_index = bits_nth(rails, ((fabric->host->rank + rank) / 2 + i) % count);
        lane->endpoint = endpoint;
        TAILQ_INIT(&lane->packets);
        TAILQ_INIT(&lane->gets);
    }
    fabric->endpoints[rank] = endpoint;
    SLIST_INSERT_HEAD(&fabric->all, endpoint, all);
    return &endpoint->endpoint;
}
