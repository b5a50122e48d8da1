/* Dials, accepts and closes the relay's connections, and numbers and repeats their records. */
#include "launch/agent/ranks/relay_stream.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    /* For an answer. It doubles each time that all rails have failed, for a loaded node's sake. */
    PATIENCE_MS = 250,
    MAX_DOUBLINGS = 3,
    /* An agent whose kernel has answered is only slow. */
    CONNECTED_FACTOR = 4,
    ACK_MS = 2,
    PAUSE_MS = 20,
    /* Nobody listens once a node has finished, and the news of that may be lost. */
    REFUSED_MS = 2000,
    FILES_PER_CONNECTION = 16,
    MIN_BUDGET = 4,
    MAX_BUDGET = 1024,
};

struct kept_record {
    STAILQ_ENTRY(kept_record) next;
    size_t bytes; /* of the record and its data, which follows */
    struct relay_record record;
};

struct relay_stream {
    struct relay_streams *streams;
    int node;
    STAILQ_HEAD(, kept_record) unacked;
    uint64_t sent, received;

    struct wire wire; /* its fd is -1 without a connection */
    struct dial *dial;
    bool holds; /* either of the two */
    TAILQ_ENTRY(relay_stream) others;
    struct timer check, ack;
    bool is_slow; /* the dial has connected, and has been given more time */

    bool is_lost;
    int rail;
    uint64_t failed_rails;
    int rounds;                     /* in which all rails have failed */
    int64_t waiting_ms, refused_ms; /* since when nothing is acknowledged, and all dials refused */
};

static int64_t now_of(const struct relay_streams *streams)
{
    return streams->step->loop->clock();
}

static int patience_of(const struct relay_stream *stream)
{
    return PATIENCE_MS << (stream->rounds < MAX_DOUBLINGS ? stream->rounds : MAX_DOUBLINGS);
}

static void stream_hold(struct relay_stream *stream, bool holds)
{
    struct relay_streams *streams = stream->streams;

    if (stream->holds)
        TAILQ_REMOVE(&streams->holders, stream, others);
    if (holds)
        TAILQ_INSERT_TAIL(&streams->holders, stream, others);
    streams->holder_count += holds - stream->holds;
    stream->holds = holds;
}

static void ack_send(struct timer *timer)
{
    struct relay_stream *stream = container_of(timer, struct relay_stream, ack);

    wire_send(&stream->wire, RELAY_RECORD_ACK, &stream->received, sizeof(stream->received));
}

static void stream_hang_up(struct relay_stream *stream)
{
    if (stream->ack.at_ms)
        ack_send(&stream->ack);
    timer_clear(&stream->ack);
    dial_cancel(stream->dial);
    wire_close(&stream->wire);
    stream->is_slow = false;
    stream_hold(stream, false);
}

/* Closes the idle connection that was used least recently, if `limit` are open. */
static bool room_make(struct relay_streams *streams, int limit)
{
    struct relay_stream *stream;

    if (streams->holder_count >= streams->budget) {
        TAILQ_FOREACH (stream, &streams->holders, others)
            if (STAILQ_EMPTY(&stream->unacked) && (stream->received || stream->sent))
                break;
        if (stream)
            stream_hang_up(stream);
    }
    return streams->holder_count < limit;
}

static void ack_take(struct relay_stream *stream, uint64_t count)
{
    for (struct kept_record *kept;
         (kept = STAILQ_FIRST(&stream->unacked)) && kept->record.number < count; free(kept))
        STAILQ_REMOVE_HEAD(&stream->unacked, next);
    stream->waiting_ms = now_of(stream->streams);
    stream->failed_rails = 0;
    stream->rounds = 0;
    if (STAILQ_EMPTY(&stream->unacked))
        timer_clear(&stream->check);
    else
        timer_set(&stream->check, patience_of(stream));
}

static void stream_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct relay_stream *stream = container_of(wire, struct relay_stream, wire);
    const struct relay_record *record = data;

    stream_hold(stream, true);
    if (kind == RELAY_RECORD_ACK && bytes == sizeof(uint64_t))
        ack_take(stream, *(const uint64_t *)data);
    if (kind != RELAY_RECORD_DATA || bytes < sizeof(*record))
        return;
    if (!stream->ack.at_ms)
        timer_set(&stream->ack, ACK_MS);
    /* The other's acknowledgements may wait behind many more of its records. */
    if (!STAILQ_EMPTY(&stream->unacked) && !stream->is_lost)
        timer_set(&stream->check, patience_of(stream));
    if (record->number != stream->received)
        return;
    stream->received++;
    stream->streams->received(stream->streams, stream->node, record, bytes - sizeof(*record));
}

static uint64_t rails_of(const struct relay_stream *stream)
{
    const struct step *step = stream->streams->step;
    const struct rails *rails = &step->plan.ip;
    uint64_t common = rails->present[step->node] & rails->present[stream->node];
    uint64_t working = common & ~(rails->silent[step->node] | rails->silent[stream->node]);

    return working ? working : common;
}

/* The next attempt takes another rail, and comes at once unless all have failed. */
static void stream_fail(struct relay_stream *stream)
{
    stream_hang_up(stream);
    if (STAILQ_EMPTY(&stream->unacked))
        return;
    stream->failed_rails |= bit(stream->rail);
    bool all_failed = !(rails_of(stream) & ~stream->failed_rails);

    timer_set(&stream->check, all_failed ? patience_of(stream) / (PATIENCE_MS / PAUSE_MS) : 0);
    stream->failed_rails = all_failed ? 0 : stream->failed_rails;
    stream->rounds += all_failed;
}

static void stream_ended(struct wire *wire, int cause)
{
    struct relay_stream *stream = container_of(wire, struct relay_stream, wire);

    (void)cause;
    timer_clear(&stream->ack);
    stream_fail(stream);
}

static void stream_open(struct relay_stream *stream, int fd)
{
    static const struct wire_handler handler = { stream_record, stream_ended };
    const struct step *step = stream->streams->step;
    const struct kept_record *kept;

    stream_hang_up(stream);
    stream_hold(stream, true);
    stream->refused_ms = 0;
    wire_open(&stream->wire, step->loop, fd, &handler,
              sizeof(struct relay_record) + stream->streams->max_bytes);
    log_write(&step->log, LEVEL_DEBUG, "the relay to node %d is open on rail %d", stream->node,
              stream->rail);
    STAILQ_FOREACH (kept, &stream->unacked, next)
        wire_send(&stream->wire, RELAY_RECORD_DATA, &kept->record, kept->bytes);
    if (!STAILQ_EMPTY(&stream->unacked))
        timer_set(&stream->check, patience_of(stream));
}

static void stream_dialled(void *context, int fd, int reply)
{
    struct relay_stream *stream = context;

    if (reply != -ECONNREFUSED)
        stream->refused_ms = 0;
    else if (!stream->refused_ms)
        stream->refused_ms = now_of(stream->streams);
    if (fd >= 0) {
        stream_open(stream, fd);
    } else if (reply == REPLY_DUPLICATE) {
        stream_hang_up(stream);
        timer_set(&stream->check, PAUSE_MS);
    } else {
        stream_fail(stream);
    }
}

static void stream_dial(struct relay_stream *stream)
{
    struct relay_streams *streams = stream->streams;
    uint64_t untried = rails_of(stream) & ~stream->failed_rails;
    uint64_t likely = untried & ~(ports_down(streams->ports, streams->step->node, RAILS_IP) |
                                  ports_down(streams->ports, stream->node, RAILS_IP));
    uint64_t choice = likely ? likely : untried;

    if (!bits_have(choice, stream->rail))
        stream->rail = bits_first(choice);
    stream_hold(stream, true);
    dial_start(
        streams->ports->tree->handshake, &stream->dial,
        (struct hello){ streams->purpose, stream->rail, .to_node = stream->node, .cautious = true },
        streams->step->args.settings.peer_timeout_ms, stream_dialled, stream);
    timer_set(&stream->check, patience_of(stream));
}

/* Due only while records are unacknowledged, or the node is lost. */
static void stream_check(struct timer *timer)
{
    struct relay_stream *stream = container_of(timer, struct relay_stream, check);
    struct relay_streams *streams = stream->streams;

    if (stream->is_lost || tree_node_has_finished(streams->ports->tree, stream->node)) {
        stream_hang_up(stream);
        for (struct kept_record *kept; (kept = STAILQ_FIRST(&stream->unacked)); free(kept)) {
            STAILQ_REMOVE_HEAD(&stream->unacked, next);
            if (!stream->is_lost)
                streams->undeliverable(streams, &kept->record);
        }
    } else if (dial_is_connected(stream->dial) && !stream->is_slow) {
        stream->is_slow = true;
        timer_set(timer, (int64_t)CONNECTED_FACTOR * patience_of(stream));
    } else if (stream->holds) {
        stream->refused_ms = 0;
        stream_fail(stream);
    } else if (room_make(streams, streams->budget)) {
        stream_dial(stream);
    } else {
        /* Waiting for its turn is no silence of the other node's. */
        stream->waiting_ms += stream->rounds == 0 ? PAUSE_MS : 0;
        timer_set(timer, PAUSE_MS);
    }
}

static struct relay_stream *stream_get(struct relay_streams *streams, int node)
{
    struct loop *loop = streams->step->loop;

    if (!streams->by_node)
        streams->by_node = allocate(streams->step->plan.node_map.node_count * sizeof(void *));
    if (streams->by_node[node])
        return streams->by_node[node];
    struct relay_stream *stream = streams->by_node[node] = allocate(sizeof(*stream));

    *stream = (struct relay_stream){ streams, node, .wire.watch = { loop, .fd = -1 },
                                     .check = { loop, .due = stream_check },
                                     .ack = { loop, .due = ack_send } };
    STAILQ_INIT(&stream->unacked);
    return stream;
}

void relay_stream_send(struct relay_streams *streams, int node, struct relay_record record,
                       const void *data, size_t bytes)
{
    struct relay_stream *stream = stream_get(streams, node);
    struct kept_record *kept = allocate(sizeof(*kept) + bytes);
    bool is_open = stream->wire.watch.fd >= 0;

    kept->bytes = sizeof(record) + bytes;
    kept->record = record;
    kept->record.number = stream->sent++;
    if (bytes > 0)
        memcpy(kept + 1, data, bytes);
    if (STAILQ_EMPTY(&stream->unacked)) {
        stream->waiting_ms = now_of(streams);
        timer_set(&stream->check, is_open ? patience_of(stream) : 0);
    }
    STAILQ_INSERT_TAIL(&stream->unacked, kept, next);
    if (is_open)
        wire_send(&stream->wire, RELAY_RECORD_DATA, &kept->record, kept->bytes);
}

void relay_stream_give_up(struct relay_streams *streams, int node)
{
    struct relay_stream *stream = stream_get(streams, node);

    stream->is_lost = true;
    timer_set(&stream->check, 0);
}

bool relay_streams_have_drained(const struct relay_streams *streams)
{
    int64_t now_ms = now_of(streams);

    for (int node = 0; streams->by_node && node < streams->step->plan.node_map.node_count; node++) {
        const struct relay_stream *stream = streams->by_node[node];

        if (stream && stream->ack.at_ms)
            return false;
        if (stream && !STAILQ_EMPTY(&stream->unacked) &&
            !tree_node_has_finished(streams->ports->tree, node) &&
            now_ms - stream->waiting_ms < streams->step->args.settings.peer_timeout_ms &&
            (!stream->refused_ms || now_ms - stream->refused_ms < REFUSED_MS))
            return false;
    }
    return true;
}

/* An agent that dials has given its old connection up. If both dial, the lower node's is kept.
 * Dials fill only half of what is accepted, so that two full agents cannot shut each other out. */
static enum reply connection_check(void *context, const struct hello *hello)
{
    struct relay_streams *streams = context;

    /* Another node's ranks may start before this one has its step table. */
    if (streams->step->table_fd < 0 || hello->from_node == hello->to_node)
        return REPLY_DUPLICATE;
    const struct relay_stream *stream = stream_get(streams, (int)hello->from_node);

    if (dial_is_connected(stream->dial) && hello->to_node < hello->from_node)
        return REPLY_DUPLICATE;
    return stream->holds || room_make(streams, 2 * streams->budget) ? REPLY_ACCEPTED
                                                                    : REPLY_DUPLICATE;
}

static void connection_adopt(void *streams, const struct hello *hello, int fd)
{
    struct relay_stream *stream = stream_get(streams, (int)hello->from_node);

    stream->rail = (int)(hello->rail % MAX_RAILS);
    socket_tie(fd, route_tie(stream->streams->step, hello->rail));
    stream_open(stream, fd);
}

void relay_streams_init(struct relay_streams *streams, enum purpose purpose, size_t max_bytes)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t budget = files.rlim_cur / FILES_PER_CONNECTION;

    streams->budget = budget < MIN_BUDGET   ? MIN_BUDGET
                      : budget > MAX_BUDGET ? MAX_BUDGET
                                            : (int)budget;
    streams->purpose = purpose;
    streams->max_bytes = max_bytes;
    TAILQ_INIT(&streams->holders);
    streams->ports->tree->handshake->services[purpose] =
        (struct service){ streams, connection_check, connection_adopt };
}
