/* The life cycle of an RDMA endpoint: creation, fallback to TCP, and its end.
 *
 * Each side says RELAY_PROVEN once a lane works, and falls back only before that. Neither sends
 * data before both have said it, so after a refusal both can still use TCP. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/provider.h"
#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"

enum {
    MAX_ORDERED_BYTES = 64 << 10,
    AWAITED_CHECKS = 4,
    MAX_REFUSAL_BYTES = RELAY_PIECE_BYTES - sizeof(struct relay_note),
};

/* The launch could not know this, so the library has to say it. */
void fallback_tell(const struct fabric *fabric, const char *cause)
{
    const struct log *log = fabric->host->log;

    log_write(log, atomic_exchange(fabric->fallback_told, 1) ? LEVEL_INFO : LEVEL_WARN,
              "%s uses TCP in place of %s, because %s", log->origin, fabric->plan->name, cause);
}

static void endpoint_close(struct fabric_endpoint *endpoint, enum endpoint_state state)
{
    endpoint->state = state;
    for (int i = 0; i < endpoint->lane_count; i++)
        lane_disconnect(&endpoint->lanes[i]);
    for (int i = 0; i < endpoint->sequence_count; i++) {
        gets_abandon(&endpoint->sequences[i]);
        rgets_abandon(&endpoint->sequences[i]);
        held_packets_drop(&endpoint->sequences[i]);
    }
}

/* The peer may have received all that was sent, and exited before it was acknowledged. */
void endpoint_end(struct fabric_endpoint *endpoint)
{
    if (endpoint->state == ENDPOINT_ON_LINK)
        return;
    endpoint_close(endpoint, ENDPOINT_ENDED);
    for (int i = 0; i < endpoint->sequence_count; i++)
        sequence_confirm(&endpoint->sequences[i], endpoint->sequences[i].sent);
}

/* Messages that have not left wait to be cancelled. */
void endpoint_break(struct fabric_endpoint *endpoint, const char *cause)
{
    const struct transport_host *host = endpoint->fabric->host;
    struct error text;

    error_format(&text, "%s failed between them: %s", endpoint->fabric->plan->name, cause);
    endpoint_close(endpoint, ENDPOINT_BROKEN);
    for (int i = 0; i < endpoint->sequence_count; i++) {
        struct sequence *sequence = &endpoint->sequences[i];
        struct packet *packet;

        TAILQ_FOREACH (packet, &sequence->packets, others)
            packet->owner = NULL;
        sequence_confirm(sequence, sequence->sent);
    }
    host->broken(host->context, endpoint->endpoint.rank, text.text);
}

static struct endpoint *link_get(struct fabric_endpoint *endpoint)
{
    struct transport *links = endpoint->fabric->links;

    if (!endpoint->link)
        endpoint->link = links->ops->connect(links, endpoint->endpoint.rank);
    endpoint->fabric->has_links = true;
    return endpoint->link;
}

/* With an empty queue, the fallback calls nothing that a send may not. */
void endpoint_give_up(struct fabric_endpoint *endpoint, const char *cause)
{
    bool may_have_sent = endpoint->proven && endpoint->peer_proven;

    if (endpoint->fabric->plan->required || may_have_sent || !link_get(endpoint)) {
        endpoint_break(endpoint, cause);
        return;
    }
    endpoint_close(endpoint, ENDPOINT_ON_LINK);
    endpoint->endpoint.exposes = false;
    endpoint->endpoint.max_ordered_bytes = endpoint->link->max_ordered_bytes;
    endpoint->link->ops->expect(endpoint->link);
    for (struct outgoing *outgoing; (outgoing = TAILQ_FIRST(&endpoint->queue));) {
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
        if (endpoint->link->ops->send(endpoint->link, outgoing))
            outgoing->sent(outgoing);
    }
}

void endpoint_refuse(struct fabric_endpoint *endpoint, const char *cause)
{
    note_send(endpoint, RELAY_REFUSAL, NULL, cause, strnlen(cause, MAX_REFUSAL_BYTES));
    if (endpoint->proven) {
        endpoint_break(endpoint, cause);
        return;
    }
    if (!endpoint->fabric->plan->required)
        fallback_tell(endpoint->fabric, cause);
    endpoint_give_up(endpoint, cause);
}

void endpoint_note_failure(struct fabric_endpoint *endpoint, const char *cause)
{
    free(endpoint->failure);
    endpoint->failure = cause ? strdup(cause) : NULL;
}

void endpoint_fail(struct fabric_endpoint *endpoint, const char *cause)
{
    if (!endpoint_is_live(endpoint))
        return;
    endpoint->state = ENDPOINT_FAILING;
    endpoint_note_failure(endpoint, cause);
    endpoint_make_busy(endpoint);
}

void endpoint_begin(struct fabric_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_OPENING;
    if (endpoint->fabric->problem.text[0])
        endpoint_refuse(endpoint, endpoint->fabric->problem.text);
    else if (getrandom(&endpoint->own_key, sizeof(endpoint->own_key), 0) < 0)
        endpoint_refuse(endpoint, "there are no random numbers");
}

void endpoint_prove(struct fabric_endpoint *endpoint, bool own)
{
    if (endpoint->state != ENDPOINT_OPENING)
        return;
    if (own && !endpoint->proven)
        note_send(endpoint, RELAY_PROVEN, NULL, NULL, 0);
    *(own ? &endpoint->proven : &endpoint->peer_proven) = true;
    if (endpoint->proven && endpoint->peer_proven)
        endpoint->state = ENDPOINT_OPEN;
    endpoint_make_busy(endpoint);
}

static void fabric_expect(struct endpoint *base)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    endpoint->fabric->idle_since_ns = 0;
    endpoint->awaited = AWAITED_CHECKS;
    if (endpoint->state == ENDPOINT_NEW) {
        endpoint_begin(endpoint);
        lanes_open(endpoint);
    }
    if (endpoint->state == ENDPOINT_ON_LINK)
        endpoint->link->ops->expect(endpoint->link);
}

/* A host that asks is waiting, and may poll too seldom for the count of polls to bring a check. */
static bool fabric_has_ended(struct endpoint *base)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    if (endpoint->state == ENDPOINT_ON_LINK)
        return endpoint->link->ops->has_ended(endpoint->link);
    endpoint->awaited = AWAITED_CHECKS;
    endpoint->fabric->eager_polls += endpoint->fabric->eager_polls == 0;
    return endpoint->state == ENDPOINT_ENDED;
}

/* The peer's link may overtake its refusal. */
static void fabric_link_changed(struct endpoint *base, const struct message *message, int fd)
{
    struct fabric_endpoint *endpoint = (struct fabric_endpoint *)base;

    if (link_get(endpoint)) {
        endpoint->link->ops->link_changed(endpoint->link, message, fd);
        return;
    }
    if (fd >= 0)
        close(fd);
    endpoint_break(endpoint, "out of memory");
}

static const struct endpoint_ops endpoint_ops = { .send = fabric_send,
                                                  .cancel = fabric_cancel,
                                                  .has_ended = fabric_has_ended,
                                                  .expect = fabric_expect,
                                                  .link_changed = fabric_link_changed };

/* Which rails a pair's lanes join. The sets are the lower rank's. */
struct pairing {
    uint64_t nearest, common, backup;
    uint8_t across[MAX_RAILS]; /* from a lane's rail at either end to that at the other */
};

/* Where any NIC reaches any other, two ranks with different NICs each use their own. Otherwise each
 * would open the other's, and in the end all of its node's. */
static struct pairing pairing_find(const struct step_table *table, int lower, int higher)
{
    const struct table_fabric *plan = table_fabric(table);
    const uint64_t *by_node = plan->rails + table->rank_count;
    struct pairing pairing = {
        .nearest = table_pair_fabric_rails(table, lower, higher),
        .common =
            by_node[table_ranks(table)[lower].node] & by_node[table_ranks(table)[higher].node],
    };
    uint64_t low = plan->rails[lower] & pairing.common, high = plan->rails[higher] & pairing.common;

    pairing.backup = plan->backup & ~pairing.common;
    for (int rail = 0; rail < MAX_RAILS; rail++)
        pairing.across[rail] = (uint8_t)rail;
    if (!provider_find(plan->provider).joins_all_nics || !low || !high || low & high)
        return pairing;
    pairing.nearest = 0;
    for (int i = 0; i < MIN(bits_count(low), bits_count(high)); i++) {
        /* Of the rank that has more, each peer takes other NICs. */
        int own = bits_nth(low, (higher + i) % bits_count(low));
        int other = bits_nth(high, (lower + i) % bits_count(high));

        pairing.across[own] = (uint8_t)other;
        pairing.across[other] = (uint8_t)own;
        pairing.nearest |= bit(own);
    }
    return pairing;
}

/* Pairs differ in the rail of their first lane, which carries all short messages, and in that of
 * their first spare. Both ends come to the same order. */
static void lanes_add(struct fabric_endpoint *endpoint, const struct pairing *pairing,
                      uint64_t rails)
{
    int count = bits_count(rails), own = endpoint->fabric->host->rank,
        peer = endpoint->endpoint.rank;

    for (int i = 0; i < count; i++) {
        int lowers = bits_nth(rails, ((own + peer) / 2 + i) % count);
        int rail = own < peer ? lowers : pairing->across[lowers];

        endpoint->lanes[endpoint->lane_count++] =
            (struct lane){ endpoint, .rail_index = rail, .peer_rail = pairing->across[rail] };
    }
}

struct fabric_endpoint *endpoint_find(struct fabric *fabric, uint32_t rank)
{
    char *entry = id_map_find(&fabric->endpoints, id_derive(0, rank));

    return entry ? (void *)(entry - offsetof(struct fabric_endpoint, entry)) : NULL;
}

/* The peer's greeting may have made the endpoint already. */
struct endpoint *fabric_connect(struct transport *transport, int rank)
{
    struct fabric *fabric = (struct fabric *)transport;
    struct fabric_endpoint *endpoint = endpoint_find(fabric, rank);

    if (endpoint)
        return &endpoint->endpoint;
    int own = fabric->host->rank;
    struct pairing pairing = pairing_find(fabric->host->table, MIN(own, rank), MAX(own, rank));
    int count = bits_count(pairing.nearest);

    endpoint = calloc(1, sizeof(*endpoint) + count * sizeof(struct sequence) +
                             bits_count(pairing.common | pairing.backup) * sizeof(struct lane));
    if (!endpoint)
        return NULL;
    /* Under a limit on locked memory, a program's buffers could leave no room for the journal. */
    endpoint->endpoint =
        (struct endpoint){ &endpoint_ops, rank, count > 1 ? MAX_ORDERED_BYTES : SIZE_MAX,
                           fabric->lockable_bytes == RLIM_INFINITY };
    endpoint->fabric = fabric;
    endpoint->sequence_count = count;
    endpoint->backup_count = bits_count(pairing.backup);
    endpoint->lanes = (struct lane *)&endpoint->sequences[count];
    lanes_add(endpoint, &pairing, pairing.nearest);
    lanes_add(endpoint, &pairing, pairing.common & ~pairing.nearest);
    lanes_add(endpoint, &pairing, pairing.backup);
    TAILQ_INIT(&endpoint->queue);
    for (int i = 0; i < count; i++) {
        endpoint->sequences[i].endpoint = endpoint;
        TAILQ_INIT(&endpoint->sequences[i].packets);
        TAILQ_INIT(&endpoint->sequences[i].gets);
    }
    endpoint->entry.id = id_derive(0, rank);
    id_map_add(&fabric->endpoints, &endpoint->entry);
    SLIST_INSERT_HEAD(&fabric->all, endpoint, all);
    return &endpoint->endpoint;
}
