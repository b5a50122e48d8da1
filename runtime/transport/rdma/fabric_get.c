/* The receiver's side of an RDMA read. A `get` reads one fragment into its target, or
 * into a bounce buffer if it is to be reduced, and then reads the sender's token to learn whether
 * the send was cancelled meanwhile. The reads do not need the sender's CPU. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/clock.h"

enum {
    /* Reads take microseconds, unless the network has failed. */
    RGET_CANCEL_MS = 5000
};

struct get {
    struct get_read {
        struct work work;
        struct get *get;
    } data, token;
    TAILQ_ENTRY(get) others;
    struct lane *lane;
    struct rget_note note;
    int unfinished;
    uint64_t *token_copy; /* NULL until the read has begun */
    char *bounce;
    struct pin *pin;
    const void *holder; /* of the target */
};

static void read_finished(struct work *work)
{
    struct get *get = ((struct get_read *)work)->get;

    get->unfinished--;
    lane_count_posted(get->lane, -1);
    if (work->error)
        endpoint_fail(get->lane->endpoint, work->error);
}

void get_add(struct lane *lane, const struct rget_note *note)
{
    struct get *get = malloc(sizeof(*get));

    if (!get) {
        endpoint_fail(lane->endpoint, "out of memory");
        return;
    }
    *get = (struct get){ .lane = lane, .note = *note };
    get->data = get->token = (struct get_read){ .work.finished = read_finished, .get = get };
    TAILQ_INSERT_TAIL(&lane->gets, get, others);
    lane->get_count++;
    endpoint_make_busy(lane->endpoint);
}

static void read_post(struct get_read *read, struct sge to, uint64_t from, uint64_t key)
{
    struct get *get = read->get;
    struct fabric_endpoint *endpoint = get->lane->endpoint;
    int result = endpoint->fabric->driver->read(get->lane->connection, &read->work, to, from, key,
                                                read == &get->token);

    if (result < 0) {
        endpoint_fail(endpoint, strerror(-result));
        return;
    }
    read->work.posted = true;
    get->unfinished++;
    lane_count_posted(get->lane, 1);
}

static bool get_begin(struct get *get)
{
    struct fabric_endpoint *endpoint = get->lane->endpoint;
    const struct transport_host *host = endpoint->fabric->host;
    struct rail *rail = get->lane->rail;
    const struct rget_note *note = &get->note;
    struct sge to = { NULL, note->frame.length, rail->receive_region };
    struct held_buffer buffer;

    if (!lane_may_post(get->lane, 2) || rail->token_copy_count == 0)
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
    get->token_copy = rail->token_copies[--rail->token_copy_count];
    read_post(&get->data, to, note->address, note->key);
    read_post(&get->token,
              (struct sge){ (char *)get->token_copy, sizeof(uint64_t), rail->receive_region },
              note->token_address, note->token_key);
    return true;
}

static void get_release(struct get *get)
{
    struct rail *rail = get->lane->rail;

    if (get->bounce)
        rail->bounces[rail->bounce_count++] = get->bounce;
    if (get->token_copy)
        rail->token_copies[rail->token_copy_count++] = get->token_copy;
    if (get->pin)
        pin_put(get->pin);
    TAILQ_REMOVE(&get->lane->gets, get, others);
    get->lane->get_count--;
    /* A flushed read may yet be reported, so its work must stay. */
    if (get->unfinished == 0)
        free(get);
}

/* PACKET_RETURN goes first, because after the delivery the program may never poll again. */
static bool get_end(struct get *get)
{
    struct lane *lane = get->lane;
    struct fabric_endpoint *endpoint = lane->endpoint;

    if (!lane_may_post(lane, 1) ||
        !packet_send(lane, PACKET_RETURN, &get->note.index, sizeof(uint64_t), NULL, 0, NULL))
        return false;
    if (*get->token_copy == get->note.token)
        endpoint->fabric->host->deliver(endpoint->fabric->host, endpoint->endpoint.rank,
                                        &get->note.frame, get->bounce);
    get_release(get);
    return true;
}

bool gets_advance(struct lane *lane)
{
    bool moved = false;

    for (struct get *each = TAILQ_FIRST(&lane->gets), *next;
         each && lane->endpoint->state == ENDPOINT_OPEN; each = next) {
        next = TAILQ_NEXT(each, others);
        if (!each->token_copy)
            moved |= get_begin(each);
        else if (each->unfinished == 0)
            moved |= get_end(each);
    }
    return moved;
}

void gets_abandon(struct lane *lane)
{
    for (struct get *each = TAILQ_FIRST(&lane->gets), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        get_release(each);
    }
}

static bool lane_stores_for(const struct lane *lane, const void *holder)
{
    const struct get *get;

    TAILQ_FOREACH (get, &lane->gets, others)
        if (get->holder == holder && get->data.work.posted)
            return true;
    return false;
}

void fabric_cancel_reads(struct transport *transport, const void *holder)
{
    int64_t deadline_ms = clock_ms() + RGET_CANCEL_MS;
    struct fabric_endpoint *endpoint;

    TAILQ_FOREACH (endpoint, &((struct fabric *)transport)->busy, busy_ones) {
        for (int i = 0; i < endpoint->lane_count; i++) {
            while (lane_stores_for(&endpoint->lanes[i], holder)) {
                if (clock_ms() > deadline_ms || endpoint->link->ops->has_ended(endpoint->link)) {
                    endpoint_fail(endpoint, "a read does not end");
                    endpoint_disconnect(endpoint);
                }
                rail_collect(endpoint->lanes[i].rail);
                sched_yield();
            }
        }
    }
}
