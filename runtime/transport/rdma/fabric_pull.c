/* The receiver's side of the RDMA-read rendezvous. A `pull` reads one fragment into its target, or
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

struct pull {
    struct pull_read {
        struct work work;
        struct pull *pull;
    } data, token;
    TAILQ_ENTRY(pull) others;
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
    struct pull *pull = ((struct pull_read *)work)->pull;

    pull->unfinished--;
    lane_count_posted(pull->lane, -1);
    if (work->error)
        endpoint_fail(pull->lane->endpoint, work->error);
}

void pull_add(struct lane *lane, const struct rget_note *note)
{
    struct pull *pull = malloc(sizeof(*pull));

    if (!pull) {
        endpoint_fail(lane->endpoint, "out of memory");
        return;
    }
    *pull = (struct pull){ .lane = lane, .note = *note };
    pull->data = pull->token = (struct pull_read){ .work.finished = read_finished, .pull = pull };
    TAILQ_INSERT_TAIL(&lane->pulls, pull, others);
    lane->pull_count++;
    endpoint_make_busy(lane->endpoint);
}

static void read_post(struct pull_read *read, struct extent to, uint64_t from, uint64_t key)
{
    struct pull *pull = read->pull;
    struct fabric_endpoint *endpoint = pull->lane->endpoint;
    int result = endpoint->fabric->driver->read(pull->lane->connection, &read->work, to, from, key,
                                                read == &pull->token);

    if (result < 0) {
        endpoint_fail(endpoint, strerror(-result));
        return;
    }
    read->work.posted = true;
    pull->unfinished++;
    lane_count_posted(pull->lane, 1);
}

static bool pull_begin(struct pull *pull)
{
    struct fabric_endpoint *endpoint = pull->lane->endpoint;
    const struct transport_host *host = endpoint->fabric->host;
    struct rail *rail = pull->lane->rail;
    const struct rget_note *note = &pull->note;
    struct extent to = { NULL, note->frame.length, rail->inbox_region };
    struct held_buffer buffer;

    if (!lane_may_post(pull->lane, 2) || rail->token_copy_count == 0)
        return false;
    to.start = host->target(host->context, endpoint->endpoint.rank, &note->frame, &buffer);
    if (to.start && (pull->pin = pin_get(rail, &buffer, REGION_FILLED))) {
        pull->holder = buffer.holder;
        to.start += note->frame.offset;
        to.region = pin_region(pull->pin);
    } else if (rail->bounce_count > 0) {
        to.start = pull->bounce = rail->bounces[--rail->bounce_count];
    } else {
        return false;
    }
    pull->token_copy = rail->token_copies[--rail->token_copy_count];
    read_post(&pull->data, to, note->address, note->key);
    read_post(&pull->token,
              (struct extent){ (char *)pull->token_copy, sizeof(uint64_t), rail->inbox_region },
              note->token_address, note->token_key);
    return true;
}

static void pull_let_go(struct pull *pull)
{
    struct rail *rail = pull->lane->rail;

    if (pull->bounce)
        rail->bounces[rail->bounce_count++] = pull->bounce;
    if (pull->token_copy)
        rail->token_copies[rail->token_copy_count++] = pull->token_copy;
    if (pull->pin)
        pin_put(pull->pin);
    TAILQ_REMOVE(&pull->lane->pulls, pull, others);
    pull->lane->pull_count--;
    /* A flushed read may yet be reported, so its work must stay. */
    if (pull->unfinished == 0)
        free(pull);
}

/* PACKET_RETURN goes first, because after the delivery the program may never poll again. */
static bool pull_end(struct pull *pull)
{
    struct lane *lane = pull->lane;
    struct fabric_endpoint *endpoint = lane->endpoint;

    if (!lane_may_post(lane, 1) ||
        !packet_send(lane, PACKET_RETURN, &pull->note.index, sizeof(uint64_t), NULL, 0, NULL))
        return false;
    if (*pull->token_copy == pull->note.token)
        endpoint->fabric->host->deliver(endpoint->fabric->host, endpoint->endpoint.rank,
                                        &pull->note.frame, pull->bounce);
    pull_let_go(pull);
    return true;
}

bool pulls_advance(struct lane *lane)
{
    bool moved = false;

    for (struct pull *each = TAILQ_FIRST(&lane->pulls), *next;
         each && lane->endpoint->state == ENDPOINT_OPEN; each = next) {
        next = TAILQ_NEXT(each, others);
        if (!each->token_copy)
            moved |= pull_begin(each);
        else if (each->unfinished == 0)
            moved |= pull_end(each);
    }
    return moved;
}

void pulls_abandon(struct lane *lane)
{
    for (struct pull *each = TAILQ_FIRST(&lane->pulls), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        pull_let_go(each);
    }
}

static bool lane_stores_for(const struct lane *lane, const void *holder)
{
    const struct pull *pull;

    TAILQ_FOREACH (pull, &lane->pulls, others)
        if (pull->holder == holder && pull->data.work.posted)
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
