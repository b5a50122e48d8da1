/* Opens, fails and closes lanes, chooses the lane that carries each sequence, and keeps the rank's
 * connections within their bound.
 *
 * Either side opens a lane with a RELAY_HELLO of the next generation, and the other answers with
 * its own address. The higher generation always wins, and two greetings of one generation that
 * cross serve as each other's answer. The lane is up once a probe has crossed it each way. */
#include <errno.h>
#include <sys/param.h>

#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    RETRY_MS = 250, /* for each failure so far, but the first */
    MAX_FAILURES = 9,
    MAX_PAUSE_MS = 600000,
    /* A connect to a dead RoCE port blocks, so it is tried for only this fraction of the time. */
    BLOCKED_DIVISOR = 32,
    /* A NIC reports the receives that a connection had taken only a moment after it has closed. */
    RELEASE_MS = 20,
    /* By then two rails have failed. Trying all in turn could outlast the wait before TCP. */
    BACKUP_MS = 2000,
};

static void lane_log(const struct lane *lane, enum log_level level, const char *state,
                     const char *cause)
{
    const struct fabric *fabric = lane->endpoint->fabric;

    log_write(fabric->host->log, level, "the lane to rank %d on %s %s%s",
              lane->endpoint->endpoint.rank, fabric->plan->ports[lane->rail_index].name, state,
              cause);
}

static void sequences_assign(struct fabric_endpoint *endpoint)
{
    struct lane *any = NULL;

    for (int i = endpoint->lane_count - 1; i >= 0; i--)
        any = endpoint->lanes[i].state == LANE_UP ? &endpoint->lanes[i] : any;
    for (int i = 0; i < endpoint->sequence_count; i++) {
        struct sequence *sequence = &endpoint->sequences[i];
        struct lane *lane = endpoint->lanes[i].state == LANE_UP ? &endpoint->lanes[i] : any;

        /* The last acknowledgement may have been lost. */
        sequence->must_ack |= lane != sequence->lane && sequence->received > 0;
        sequence->lane = lane;
    }
    endpoint_make_busy(endpoint);
}

/* Whatever has left on the lane and is not acknowledged must leave again. */
void lane_disconnect(struct lane *lane)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    struct fabric *fabric = endpoint->fabric;
    struct connection *connection = lane->connection;
    struct packet *packet;

    if (!connection)
        return;
    fabric->driver->disconnect(connection);
    if (!connection->rail->nic->acknowledges)
        connection->rail->posted -= connection->posted;
    connection->lane = NULL;
    connection->attempt_of = lane->state == LANE_UP ? NULL : lane;
    connection->disconnected_ms = clock_ms();
    TAILQ_INSERT_TAIL(&fabric->disconnected, connection, others);
    fabric->connections--;
    fabric->has_suspense = true;
    if (--endpoint->connections == 0)
        LIST_REMOVE(endpoint, connected_ones);
    *lane = (struct lane){ endpoint,
                           .generation = lane->generation,
                           .blocked_ms = lane->blocked_ms,
                           .rail_index = lane->rail_index,
                           .peer_rail = lane->peer_rail,
                           .failures = lane->failures };
    for (int i = 0; i < endpoint->sequence_count; i++) {
        TAILQ_FOREACH (packet, &endpoint->sequences[i].packets, others) {
            endpoint->sequences[i].unposted += packet->lane == lane;
            packet->lane = packet->lane == lane ? NULL : packet->lane;
        }
    }
    sequences_assign(endpoint);
}

static void lane_count_failure(struct lane *lane)
{
    lane_disconnect(lane);
    int pause_ms = lane->failures * RETRY_MS + lane->blocked_ms * BLOCKED_DIVISOR;

    /* A pair without any lane has nothing better to do. */
    if (!lane->endpoint->sequences[0].lane && pause_ms > RETRY_MS)
        pause_ms = RETRY_MS + lane->blocked_ms;
    lane->retry_ms = clock_ms() + pause_ms;
    lane->failures += lane->failures < MAX_FAILURES;
    lane->blocked_ms = 0;
    endpoint_make_busy(lane->endpoint);
}

void lane_fail(struct lane *lane, const char *cause)
{
    if (!endpoint_is_live(lane->endpoint)) {
        lane_disconnect(lane);
        return;
    }
    lane_log(lane, lane->failures ? LEVEL_DEBUG : LEVEL_INFO, "has failed: ", cause);
    endpoint_note_failure(lane->endpoint, cause);
    lane_count_failure(lane);
    note_send(lane->endpoint, RELAY_CLOSE, lane, NULL, 0);
}

static void lane_set_asked(struct lane *lane, bool asked)
{
    lane->endpoint->asked_lanes += asked - lane->asked;
    lane->asked = asked;
}

void lane_take_close(struct lane *lane, const struct relay_note *note)
{
    int32_t lead = (int32_t)(note->generation - lane->generation);

    if (lead >= 0)
        lane_set_asked(lane, false);
    if (lead < 0 || (lead == 0 && !lane->connection))
        return;
    lane->generation = note->generation;
    if (note->failures)
        lane_count_failure(lane);
    else
        lane_disconnect(lane);
}

/* Whether something waits for a lane. */
bool endpoint_has_work(const struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->sequence_count; i++)
        if (endpoint->sequences[i].get_count ||
            (endpoint->sequences[i].unposted && !endpoint->closing))
            return true;
    return !TAILQ_EMPTY(&endpoint->queue) || endpoint->unread_rgets || endpoint->asked_lanes;
}

static bool endpoint_may_close(const struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->sequence_count; i++)
        if (endpoint->sequences[i].rgets)
            return false;
    for (int i = 0; i < endpoint->lane_count; i++)
        if (endpoint->lanes[i].connection && endpoint->lanes[i].connection->posted)
            return false;
    return endpoint->state == ENDPOINT_OPEN && !endpoint->fresh && !endpoint_has_work(endpoint);
}

/* Closes the lanes of the idle endpoint that was used least recently. Its last packets have most
 * likely arrived, so they are sent again only if the answer to the ping says otherwise. */
static bool endpoint_evict(struct fabric *fabric, const struct fabric_endpoint *spared)
{
    struct fabric_endpoint *each, *oldest = NULL;

    if (fabric->none_idle)
        return false;
    LIST_FOREACH (each, &fabric->connected, connected_ones)
        if (each != spared && (!oldest || each->used < oldest->used) && endpoint_may_close(each))
            oldest = each;
    fabric->none_idle = !oldest;
    if (!oldest)
        return false;
    for (struct lane *lane = oldest->lanes; lane < oldest->lanes + oldest->lane_count; lane++) {
        if (lane->connection) {
            lane_log(lane, LEVEL_DEBUG, "closes, being idle", "");
            lane->failures = 0;
            lane_disconnect(lane);
            note_send(oldest, RELAY_CLOSE, lane, NULL, 0);
        }
    }
    if (!oldest->pinged)
        note_send(oldest, RELAY_PING, NULL, NULL, 0);
    oldest->closing = oldest->pinged = fabric->has_evicted = true;
    return true;
}

static int connections_bound(const struct fabric *fabric)
{
    return fabric->driver->max_connections * fabric->rail_count;
}

/* True if there is room for that many more. */
static bool connections_make_room(struct fabric *fabric, const struct fabric_endpoint *spared,
                                  int count)
{
    int bound = connections_bound(fabric);

    while (bound > 0 && fabric->connections + count > bound)
        if (!endpoint_evict(fabric, spared))
            return false;
    return true;
}

static bool connection_is_idle(const struct connection *connection)
{
    return connection->posted == 0 && !(connection->receives && connection->receives->in_use);
}

/* Destroying a queue pair may discard its completions, so each rail must first have been polled
 * empty. */
void connections_trim(struct fabric *fabric, int64_t now_ms)
{
    struct connection *each, *next;
    struct rail *rail;

    for (each = TAILQ_FIRST(&fabric->disconnected);
         each && each->disconnected_ms + RELEASE_MS <= fabric->watched_ms; each = next) {
        next = TAILQ_NEXT(each, others);
        if (connection_is_idle(each) && each->rail->is_drained) {
            struct receive_pool *receives = each->receives;

            TAILQ_REMOVE(&fabric->disconnected, each, others);
            fabric->driver->release_connection(each);
            receive_pool_destroy(receives);
        }
    }
    SLIST_FOREACH (rail, &fabric->open_rails, others)
        rail->is_drained = false;
    fabric->watched_ms = now_ms;
    fabric->has_suspense |= !connections_make_room(fabric, NULL, 0);
    TAILQ_FOREACH (each, &fabric->disconnected, others)
        fabric->has_suspense |= each->posted == 0;
}

static bool lane_has_alternative(const struct lane *lane)
{
    const struct fabric_endpoint *endpoint = lane->endpoint;

    for (const struct lane *each = endpoint->lanes; each < endpoint->lanes + endpoint->lane_count;
         each++)
        if (each != lane && (each->connection || !each->failures))
            return !endpoint->fabric->problem.text[0];
    return false;
}

/* A network may recover, and another lane may work. Any other trouble is better met by TCP, while
 * that is still possible. */
static void lane_fail_to_open(struct lane *lane, const struct error *error, int64_t began_ms)
{
    lane->blocked_ms = (uint16_t)(clock_ms() - began_ms);
    if (errno == ENETDOWN || lane->endpoint->proven || lane_has_alternative(lane))
        lane_fail(lane, error->text);
    else
        endpoint_refuse(lane->endpoint, error->text);
}

static bool lane_prepare(struct lane *lane, struct fabric_address *own)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    struct fabric *fabric = endpoint->fabric;
    const struct fabric_driver *driver = fabric->driver;
    int64_t began_ms = clock_ms();
    struct error error;
    struct rail *rail = rail_get(fabric, lane->rail_index, &error);

    lane_set_asked(lane, false);
    if (!rail || descriptors_reserve(driver->descriptors, &error) < 0 ||
        (lane->failures && driver->refresh &&
         driver->refresh(rail->nic, &fabric->plan->ports[rail->index], &error) < 0) ||
        !(lane->connection = driver->prepare(rail->nic, own, &error))) {
        lane_fail_to_open(lane, &error, began_ms);
        return false;
    }
    *lane->connection = (struct connection){ lane, .rail = rail };
    lane->state = LANE_GREETED;
    lane->reads = rail->nic->reads && endpoint->endpoint.exposes;
    fabric->connections++;
    if (endpoint->connections++ == 0) {
        LIST_INSERT_HEAD(&fabric->connected, endpoint, connected_ones);
        endpoint_mark_used(endpoint);
        endpoint->fresh = true;
    }
    if (rail->nic->connection_receive_count &&
        !(lane->connection->receives = receive_pool_create(rail, lane->connection, 0))) {
        registration_fail(&error);
        lane_fail_to_open(lane, &error, began_ms);
        return false;
    }
    return true;
}

static void lane_greet(struct lane *lane)
{
    struct fabric_address own = { 0 };

    lane->generation++;
    if (lane_prepare(lane, &own))
        note_send(lane->endpoint, RELAY_HELLO, lane, &own, sizeof(own));
}

/* While a provider holds the probes of earlier attempts, more would only pile up behind them. But
 * it may never end a send whose connection was reset, so each such attempt only doubles the pause.
 * A pair without any lane gives up at the peer timeout, which bounds its probes. */
static bool lane_may_retry(const struct lane *lane)
{
    const struct connection *each;
    int64_t retry_ms = lane->retry_ms, pause_ms = RETRY_MS;

    TAILQ_FOREACH (each, &lane->endpoint->fabric->disconnected, others) {
        if (each->posted > 0 && each->attempt_of == lane && lane->endpoint->sequences[0].lane) {
            pause_ms = MIN(2 * pause_ms, MAX_PAUSE_MS);
            retry_ms = MAX(retry_ms, each->disconnected_ms + pause_ms);
        }
    }
    return clock_ms() >= retry_ms;
}

static bool lane_is_doubtful(const struct lane *lane, uint64_t down)
{
    return lane->failures || bits_have(down, lane->rail_index);
}

static bool lane_is_hopeful(const struct lane *lane, uint64_t down)
{
    return lane->state == LANE_UP || (lane->connection && !lane_is_doubtful(lane, down));
}

static void lane_open(struct lane *lane, bool wanted)
{
    if (endpoint_is_live(lane->endpoint) &&
        (lane->asked || (wanted && !lane->connection && (!lane->failures || lane_may_retry(lane)))))
        lane_greet(lane);
}

/* If all lanes before `first` are in doubt, opens one of the spares up to `end` that is not, or
 * else all. The later lanes do not count, so that a pair leaves the next medium as soon as it can.
 */
static void spares_open(struct fabric_endpoint *endpoint, int first, int end, uint64_t down)
{
    bool hopeful = false, has_fresh_spare = false;

    for (int i = 0; i < end; i++) {
        hopeful |= lane_is_hopeful(&endpoint->lanes[i], down);
        has_fresh_spare |= i >= first && !lane_is_doubtful(&endpoint->lanes[i], down);
    }
    for (struct lane *lane = &endpoint->lanes[first]; lane < &endpoint->lanes[end]; lane++) {
        lane_open(lane, !hopeful && !(has_fresh_spare && lane_is_doubtful(lane, down)));
        hopeful |= lane_is_hopeful(lane, down);
    }
}

/* Opens the nearest lanes, unless they have failed a moment ago, and spares as needed. At the
 * bound, waits for an endpoint to fall idle. */
void lanes_open(struct fabric_endpoint *endpoint)
{
    struct fabric *fabric = endpoint->fabric;

    if (!endpoint_is_live(endpoint))
        return;
    if (endpoint->connections == 0 &&
        !connections_make_room(fabric, endpoint, endpoint->sequence_count)) {
        fabric->was_full = true;
        if (fabric->overdraft == 0)
            return;
        fabric->overdraft--;
    }
    uint64_t down = endpoint_down_rails(endpoint);
    int first_backup = endpoint->lane_count - endpoint->backup_count;

    for (int i = 0; i < endpoint->sequence_count; i++)
        lane_open(&endpoint->lanes[i], true);
    spares_open(endpoint, endpoint->sequence_count, first_backup, down);
    spares_open(endpoint, first_backup, endpoint->lane_count, down);
    if (!endpoint->proven && endpoint->cut_ms >= BACKUP_MS && endpoint->lanes[0].failures)
        for (int i = first_backup; i < endpoint->lane_count; i++)
            lane_open(&endpoint->lanes[i], true);
}

static bool lane_connect(struct lane *lane, const struct fabric_address *address)
{
    int64_t began_ms = clock_ms();
    struct error error;

    if (lane->endpoint->fabric->driver->connect(lane->connection, address, &error) == 0) {
        lane->state = LANE_CONNECTED;
        return true;
    }
    lane_fail_to_open(lane, &error, began_ms);
    return false;
}

void lane_probe(struct lane *lane)
{
    if (lane->state == LANE_CONNECTED) {
        lane->state = LANE_PROBING;
        lane_owe(lane, PACKET_PROBE);
    }
}

/* Peers get as much room again as this rank takes for itself, since they may be what its own
 * connections wait for. Beyond that, this rank greets the peer anew when there is room. */
void lane_take_hello(struct lane *lane, const struct relay_note *note,
                     const struct fabric_address *address)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    int32_t lead = (int32_t)(note->generation - lane->generation);
    struct fabric_address own = { 0 };

    if (lead > 0) {
        struct fabric *fabric = endpoint->fabric;
        bool is_new = endpoint->connections == 0;

        lane_disconnect(lane);
        lane->generation = note->generation;
        if (!connections_make_room(fabric, endpoint, 1) && is_new &&
            fabric->connections >= 2 * connections_bound(fabric)) {
            lane_set_asked(lane, true);
            endpoint_make_busy(endpoint);
            return;
        }
        if (!lane_prepare(lane, &own))
            return;
    }
    if (lead >= 0 && lane->state == LANE_GREETED) {
        if (!lane_connect(lane, address))
            return;
        lane->reads &= note->reads != 0;
        if (lane - endpoint->lanes < endpoint->sequence_count)
            endpoint->endpoint.exposes &= lane->reads;
        /* Only a peer's first greeting needs an address in reply. After a failure both ends must
         * probe, because a provider may find its old connection dead only by sending on it. */
        if (!note->connected || lane->failures)
            note_send(endpoint, RELAY_HELLO, lane, &own, sizeof(own));
    }
    if (lead >= 0 && note->connected)
        lane_probe(lane);
}

void lane_come_up(struct lane *lane)
{
    struct fabric_endpoint *endpoint = lane->endpoint;
    bool was_doubtful = lane_is_doubtful(lane, endpoint_down_rails(endpoint));

    lane_log(lane, was_doubtful ? LEVEL_INFO : LEVEL_DEBUG, "is up", "");
    lane->state = LANE_UP;
    lane->failures = lane->strikes = 0;
    if (was_doubtful)
        note_send(endpoint, RELAY_LANE_WORKS, lane, NULL, 0);
    endpoint_note_failure(endpoint, NULL);
    sequences_assign(endpoint);
    endpoint_prove(endpoint, true);
}

/* The step's judgement may be wrong, so a pair keeps its lanes if it has no others. */
void lanes_avoid_down_ports(struct fabric_endpoint *endpoint, uint64_t changed)
{
    uint64_t down = endpoint_down_rails(endpoint);
    bool has_other = false;

    for (int i = 0; i < endpoint->lane_count; i++)
        has_other |= !bits_have(down, endpoint->lanes[i].rail_index);
    for (int i = 0; i < endpoint->lane_count; i++) {
        struct lane *lane = &endpoint->lanes[i];

        if (bits_have(changed & ~down, lane->rail_index))
            lane->retry_ms = 0;
        else if (bits_have(changed, lane->rail_index) && has_other && lane->state == LANE_UP)
            lane_fail(lane, "a port is down");
    }
}
