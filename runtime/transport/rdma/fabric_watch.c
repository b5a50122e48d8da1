/* The periodic check of each RDMA endpoint, which tells three kinds of silence apart.
 *
 * - A lane is dead if it stands still while the peer answers pings some other way.
 * - A peer that only does not poll answers nothing. But its agent answers queries, and on verbs its
 *   NIC takes packets. A query also fetches what the peer sent into a dead lane before it stopped.
 * - A peer is lost if there is none of these signs for the peer timeout.
 *
 * Time counts only while this rank polls, because it would not have heard an answer otherwise. */
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/clock.h"

enum {
    UP_STRIKES = 3,
    PROBING_STRIKES = 6, /* a provider may have to connect first */
    /* In checks: between queries at first, and later; what "later" is. */
    QUERY_CHECKS = 2,
    LATE_QUERY_CHECKS = 6,
    LATE_CHECKS = 20,
    OVERDRAFT = 4,
    MAX_COUNTED_MS = 1000,
    FALLBACK_MS = 8000,
    REOPEN_MS = 2000, /* for a rail that has come back just in time */
};

#define NOTHING_GETS_THROUGH "nothing gets through, though TCP does"

/* True if the lane has stood still. */
static bool lane_check(struct lane *lane)
{
    bool waits =
        lane->state == LANE_PROBING || lane->left != lane->echoed || lane->reading || lane->refused;
    bool stalled = waits && !lane->moved;

    lane->moved = !waits;
    lane->refused &= lane->state == LANE_UP;
    lane->strikes = stalled ? lane->strikes + lane->endpoint->answered : 0;
    if (lane->strikes >= (lane->state == LANE_UP ? UP_STRIKES : PROBING_STRIKES))
        lane_fail(lane, "it is silent");
    return stalled;
}

/* A peer that does not poll gets one ping on each path, however long it is away. */
static void endpoint_ping(struct fabric_endpoint *endpoint, bool through_agents)
{
    for (struct lane *lane = endpoint->lanes; lane < endpoint->lanes + endpoint->lane_count; lane++)
        if (lane->state == LANE_UP && !lane->pinged)
            lane_owe(lane, PACKET_PING);
    if (through_agents && !endpoint->pinged) {
        endpoint->pinged = true;
        note_send(endpoint, RELAY_PING, NULL, NULL, 0);
    }
}

/* While the agents cannot talk, keeps a send posted on each lane whose NIC would fail it. True if
 * there is such a lane. */
static bool nics_vouch(struct fabric_endpoint *endpoint)
{
    bool vouched = false;

    for (int i = 0; i < endpoint->lane_count; i++) {
        struct lane *lane = &endpoint->lanes[i];

        if (lane->state != LANE_UP || !lane->connection->rail->nic->acknowledges)
            continue;
        vouched = true;
        if (lane->connection->posted == 0 && endpoint->quiet % LATE_QUERY_CHECKS == 0)
            lane_owe(lane, PACKET_PING);
    }
    return vouched;
}

static void silence_check(struct fabric_endpoint *endpoint, bool waits, uint32_t elapsed_ms)
{
    uint32_t timeout_ms = endpoint->fabric->plan->peer_timeout_ms;
    struct error cause;

    if (!waits || endpoint->heard) {
        endpoint->quiet = 0;
        endpoint->silent_ms = 0;
        return;
    }
    int period = endpoint->quiet < LATE_CHECKS ? QUERY_CHECKS : LATE_QUERY_CHECKS;
    bool is_due = endpoint->quiet++ % period == 0;

    if (!endpoint->queried) {
        endpoint->silent_ms = 0;
        endpoint->queried = is_due;
        if (is_due)
            note_send(endpoint, RELAY_QUERY, NULL, NULL, 0);
        return;
    }
    endpoint_ping(endpoint, false);
    endpoint->silent_ms = nics_vouch(endpoint) ? 0 : endpoint->silent_ms + elapsed_ms;
    if (endpoint->silent_ms < timeout_ms)
        return;
    error_format(&cause,
                 "neither it nor TCP has brought an answer for %g s; check the node and the "
                 "network, or raise GCOLL_PEER_TIMEOUT",
                 timeout_ms / 1000.0);
    note_send(endpoint, RELAY_REFUSAL, NULL, cause.text, strlen(cause.text));
    endpoint_break(endpoint, cause.text);
}

/* No lane is up, though the peer polls. A pair that can still use TCP does not wait as long. */
static void cut_check(struct fabric_endpoint *endpoint, uint32_t elapsed_ms)
{
    const struct fabric *fabric = endpoint->fabric;
    uint32_t limit_ms = fabric->plan->peer_timeout_ms + REOPEN_MS;
    struct error cause = { "" };

    if (!endpoint->proven && !fabric->plan->required)
        limit_ms = limit_ms / 2 < FALLBACK_MS ? limit_ms / 2 : FALLBACK_MS;
    endpoint->cut_ms += endpoint->answered ? elapsed_ms : 0;
    if (endpoint->cut_ms < limit_ms)
        return;
    if (!endpoint->proven)
        error_format(&cause, "a probe to %s failed: ",
                     table_node_of(fabric->host->table, endpoint->endpoint.rank)->name);
    error_append(&cause,
                 NOTHING_GETS_THROUGH " (%s); check the fabric, or use --gcoll-transport=tcp",
                 endpoint->failure ? endpoint->failure : "it is silent");
    endpoint_refuse(endpoint, cause.text);
}

/* True if there is something to check again. */
static bool endpoint_check(struct fabric_endpoint *endpoint, uint32_t elapsed_ms, bool was_used)
{
    bool stalled = false, unconfirmed = false, has_tried = false;

    for (int i = 0; i < endpoint->lane_count; i++) {
        stalled |= lane_check(&endpoint->lanes[i]);
        has_tried |= endpoint->lanes[i].connection || endpoint->lanes[i].failures;
    }
    for (int i = 0; i < endpoint->sequence_count; i++) {
        struct sequence *sequence = &endpoint->sequences[i];
        bool waits = sequence->sent != sequence->confirmed;

        unconfirmed |= waits;
        stalled |= waits && !sequence->moved;
        sequence->moved = !waits;
    }
    bool needs_lane = endpoint_has_work(endpoint) || (!endpoint->proven && has_tried);
    bool is_cut = needs_lane && has_tried && !endpoint->sequences[0].lane;

    if (needs_lane || was_used)
        lanes_open(endpoint);
    endpoint->stalls = stalled || is_cut ? endpoint->stalls + 1 : 0;
    if (endpoint->stalls > 0 && endpoint_is_live(endpoint))
        endpoint_ping(endpoint, endpoint->stalls > 1);
    if (!is_cut)
        endpoint->cut_ms = 0;
    else if (endpoint_is_live(endpoint))
        cut_check(endpoint, elapsed_ms);
    if (endpoint_is_live(endpoint))
        silence_check(endpoint, needs_lane || endpoint->awaited > 0, elapsed_ms);
    endpoint->awaited -= endpoint->awaited > 0;
    endpoint->fresh &= !endpoint->sequences[0].lane;
    endpoint->heard = endpoint->answered = false;
    return stalled || unconfirmed || needs_lane;
}

bool endpoints_watch(struct fabric *fabric)
{
    int64_t now_ms = clock_ms(), elapsed_ms = now_ms - fabric->watched_ms;
    uint64_t uses = fabric->watched_uses;
    struct fabric_endpoint *endpoint;
    bool changed = false;

    if (elapsed_ms < WATCH_MS)
        return false;
    fabric->none_idle = fabric->has_suspense = false;
    fabric->watched_uses = fabric->uses;
    /* Peers that do not poll could otherwise hold every connection for ever. */
    fabric->overdraft = fabric->has_evicted || !fabric->was_full ? 0 : OVERDRAFT;
    fabric->was_full = false;
    SLIST_FOREACH (endpoint, &fabric->all, all) {
        if (!endpoint_is_live(endpoint))
            continue;
        fabric->has_suspense |=
            endpoint_check(endpoint, elapsed_ms < MAX_COUNTED_MS ? elapsed_ms : MAX_COUNTED_MS,
                           endpoint->used > uses && endpoint->connections > 0);
        changed |= !endpoint_is_live(endpoint);
    }
    fabric->overdraft = 0;
    fabric->has_evicted = false;
    connections_trim(fabric, now_ms);
    return changed;
}
