/* The receiver's side of an RDMA read. A `get` reads one fragment into its target, or
 * into a bounce buffer if it is to be reduced, and then reads the sender's token to learn whether
 * the send was cancelled meanwhile. The reads do not need the sender's CPU. A get whose lane has
 * failed delivers nothing, and asks the sender for a copy. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/clock.h"

enum {
    /* Reads take microseconds, unless the network has failed. */
    RGET_CANCEL_MS = 1000
};

struct get {
    struct get_read {
        struct work work;
        struct get *get;
    } data, token;
    TAILQ_ENTRY(get) others;
    struct sequence *sequence; /* NULL once it only waits for its reads to be flushed */
    struct rget_note note;
    struct connection *connection; /* valid while reads are unfinished */
    struct rail *rail;             /* NULL until the read has begun */
    int unfinished;
    bool unread;
    uint64_t *token_copy;
    char *bounce;
    struct pin *pin;
    const void *holder; /* of the target */
};

static void read_finished(struct work *work)
{
    struct get *get = ((struct get_read *)work)->get;
    struct lane *lane = get->connection->lane;

    get->unfinished--;
    get->unread |= work->error != NULL;
    connection_count_posted(get->connection, -1);
    if (lane) {
        lane->reading--;
        lane->moved = true;
    }
    if (lane && work->error)
        lane_fail(lane, work->error);
    if (!get->sequence && get->unfinished == 0)
        free(get);
}

void get_add(struct sequence *sequence, const struct rget_note *note)
{
    struct get *get = malloc(sizeof(*get));

    if (!get) {
        endpoint_fail(sequence->endpoint, "out of memory");
        return;
    }
    *get = (struct get){ .sequence = sequence, .note = *note };
    get->data = get->token = (struct get_read){ .work.finished = read_finished, .get = get };
    TAILQ_INSERT_TAIL(&sequence->gets, get, others);
    sequence->get_count++;
    endpoint_make_busy(sequence->endpoint);
}

static void read_post(struct get_read *read, struct sge to, uint64_t from, uint64_t key)
{
    struct get *get = read->get;
    struct lane *lane = get->connection->lane;

    if (get->unread)
        return;
    int result = get->rail->fabric->driver->read(get->connection, &read->work, to, from, key,
                                                 read == &get->token);

    if (result < 0) {
        get->unread = true;
        lane_fail(lane, strerror(-result));
        return;
    }
    read->work.posted = true;
    get->unfinished++;
    lane->reading++;
    host_count_fabric(get->rail->fabric->host, lane->rail_index, to.bytes);
    connection_count_posted(get->connection, 1);
}

static bool get_begin(struct get *get)
{
    struct fabric_endpoint *endpoint = get->sequence->endpoint;
    const struct transport_host *host = endpoint->fabric->host;
    const struct rget_note *note = &get->note;
    struct lane *lane = &endpoint->lanes[note->lane];
    struct held_buffer buffer;

    get->unread = lane->state != LANE_UP || !lane->reads;
    if (get->unread)
        return true;
    struct rail *rail = lane->connection->rail;
    struct sge to = { NULL, note->frame.length, rail->receives->region };

    if (!lane_may_post(lane, 2) || rail->token_copy_count == 0)
        return false;
    to.start = host->target(host->context, endpoint->endpoint.rank, &note->frame, &buffer);
    if (to.start && (get->pin = pin_get(rail, &buffer, REGION_FILLED))) {
        get->holder = buffer.holder;
        to.start += note->frame.offset;
        to.region = pin_region(get->pin);
    } else if (rail->bounce_count > 0) {
        to.start = get->bounce = rail->bounces[--rail->bounce_count];
    } else {
        return false;
    }
    get->rail = rail;
    get->connection = lane->connection;
    get->token_copy = rail->token_copies[--rail->token_copy_count];
    read_post(&get->data, to, note->address, note->key);
    read_post(&get->token,
              (struct sge){ (char *)get->token_copy, sizeof(uint64_t), rail->receives->region },
              note->token_address, note->token_key);
    return true;
}

/* Other endpoints may wait for these while this one has no lane. */
static void get_release_buffers(struct get *get)
{
    struct rail *rail = get->rail;

    if (!rail)
        return;
    if (get->bounce)
        rail->bounces[rail->bounce_count++] = get->bounce;
    if (get->token_copy)
        rail->token_copies[rail->token_copy_count++] = get->token_copy;
    if (get->pin)
        pin_put(get->pin);
    get->bounce = NULL;
    get->token_copy = NULL;
    get->pin = NULL;
}

static void get_release(struct get *get)
{
    get_release_buffers(get);
    TAILQ_REMOVE(&get->sequence->gets, get, others);
    get->sequence->get_count--;
    get->sequence = NULL;
    if (get->unfinished == 0)
        free(get);
}

/* PACKET_RETURN goes first, because after the delivery the program may never poll again. */
static bool get_end(struct get *get)
{
    struct sequence *sequence = get->sequence;
    struct fabric_endpoint *endpoint = sequence->endpoint;
    struct rget_return result = { get->note.index, get->unread };

    if (get->unread)
        get_release_buffers(get);
    if (!lane_may_post(sequence->lane, 1) ||
        !packet_send(sequence, PACKET_RETURN, &result, sizeof(result), NULL, 0, NULL))
        return false;
    if (!get->unread && *get->token_copy == get->note.token)
        endpoint->fabric->host->deliver(endpoint->fabric->host, endpoint->endpoint.rank,
                                        &get->note.frame, get->bounce);
    get_release(get);
    return true;
}

bool gets_advance(struct sequence *sequence)
{
    bool moved = false;

    for (struct get *each = TAILQ_FIRST(&sequence->gets), *next;
         each && sequence->endpoint->state == ENDPOINT_OPEN; each = next) {
        next = TAILQ_NEXT(each, others);
        each->unread |=
            each->unfinished > 0 ? !each->connection->lane : each->rail && !sequence->lane;
        if (!each->rail && !each->unread)
            moved |= get_begin(each);
        else if (each->unfinished == 0 || each->unread)
            moved |= get_end(each);
    }
    return moved;
}

void gets_abandon(struct sequence *sequence)
{
    for (struct get *each = TAILQ_FIRST(&sequence->gets), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        get_release(each);
    }
}

static void get_cancel(const struct get *get, int64_t deadline_ms)
{
    while (get->data.work.posted && get->connection->lane) {
        if (clock_ms() > deadline_ms)
            lane_fail(get->connection->lane, "a read does not end");
        rail_collect(get->rail);
        sched_yield();
    }
}

void fabric_cancel_reads(struct transport *transport, const void *holder)
{
    int64_t deadline_ms = clock_ms() + RGET_CANCEL_MS;
    struct fabric_endpoint *endpoint;
    const struct get *get;

    TAILQ_FOREACH (endpoint, &((struct fabric *)transport)->busy, busy_ones)
        for (int i = 0; i < endpoint->sequence_count; i++)
            TAILQ_FOREACH (get, &endpoint->sequences[i].gets, others)
                if (get->holder == holder)
                    get_cancel(get, deadline_ms);
}
