/* The receiver's side of a loan: it reads the fragment into its target, or into a bounce buffer if
 * it is to be reduced, and then reads the loan's token. None of this needs the sender's CPU. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/clock.h"

enum {
    /* Reads take microseconds, unless the network has failed. */
    RECALL_MS = 5000
};

struct pull {
    struct pull_read {
        struct work work;
        struct pull *pull;
    } data, token;
    TAILQ_ENTRY(pull) others;
    struct strand *strand;
    struct loan_note note;
    int unfinished;
    uint64_t *token_copy; /* NULL until it has begun */
    char *bounce;
    struct pin *pin;
    const void *holder; /* of the target */
};

static void read_finished(struct work *work)
{
    struct pull *pull = ((struct pull_read *)work)->pull;

    pull->unfinished--;
    strand_count_posted(pull->strand, -1);
    if (work->error)
        channel_fail(pull->strand->channel, work->error);
}

void pull_add(struct strand *strand, const struct loan_note *note)
{
    struct pull *pull = malloc(sizeof(*pull));

    if (!pull) {
        channel_fail(strand->channel, "out of memory");
        return;
    }
    *pull = (struct pull){ .strand = strand, .note = *note };
    pull->data = pull->token = (struct pull_read){ .work.finished = read_finished, .pull = pull };
    TAILQ_INSERT_TAIL(&strand->pulls, pull, others);
    strand->pull_count++;
    channel_make_busy(strand->channel);
}

static void read_post(struct pull_read *read, struct extent to, uint64_t from, uint64_t key)
{
    struct pull *pull = read->pull;
    struct fabric_channel *channel = pull->strand->channel;
    int result = channel->fabric->driver->read(pull->strand->connection, &read->work, to, from, key,
                                               read == &pull->token);

    if (result < 0) {
        channel_fail(channel, strerror(-result));
        return;
    }
    read->work.posted = true;
    pull->unfinished++;
    strand_count_posted(pull->strand, 1);
}

static bool pull_begin(struct pull *pull)
{
    struct fabric_channel *channel = pull->strand->channel;
    struct rail *rail = pull->strand->rail;
    const struct loan_note *note = &pull->note;
    struct extent to = { NULL, note->frame.length, rail->inbox_region };
    struct held_buffer buffer;

    if (!strand_may_post(pull->strand, 2) || rail->token_copy_count == 0)
        return false;
    if (channel->fabric->host->target(channel->channel.rank, &note->frame, &to.start, &buffer) &&
        (pull->pin = pin_get(rail, &buffer, REGION_FILLED))) {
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
    struct rail *rail = pull->strand->rail;

    if (pull->bounce)
        rail->bounces[rail->bounce_count++] = pull->bounce;
    if (pull->token_copy)
        rail->token_copies[rail->token_copy_count++] = pull->token_copy;
    if (pull->pin)
        pin_put(pull->pin);
    TAILQ_REMOVE(&pull->strand->pulls, pull, others);
    pull->strand->pull_count--;
    /* A flushed read may yet be reported, so its work must stay. */
    if (pull->unfinished == 0)
        free(pull);
}

/* The loan is returned first, because the delivery may be the program's last business here. */
static bool pull_end(struct pull *pull)
{
    struct strand *strand = pull->strand;
    struct fabric_channel *channel = strand->channel;

    if (!strand_may_post(strand, 1) ||
        !packet_send(strand, PACKET_RETURN, &pull->note.index, sizeof(uint64_t), NULL, 0, NULL))
        return false;
    if (*pull->token_copy == pull->note.token)
        channel->fabric->host->engine->deliver(channel->channel.rank, &pull->note.frame,
                                               pull->bounce);
    pull_let_go(pull);
    return true;
}

bool pulls_advance(struct strand *strand)
{
    bool moved = false;

    for (struct pull *each = TAILQ_FIRST(&strand->pulls), *next;
         each && strand->channel->state == CHANNEL_OPEN; each = next) {
        next = TAILQ_NEXT(each, others);
        if (!each->token_copy)
            moved |= pull_begin(each);
        else if (each->unfinished == 0)
            moved |= pull_end(each);
    }
    return moved;
}

void pulls_abandon(struct strand *strand)
{
    for (struct pull *each = TAILQ_FIRST(&strand->pulls), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        pull_let_go(each);
    }
}

static bool strand_stores_for(const struct strand *strand, const void *holder)
{
    const struct pull *pull;

    TAILQ_FOREACH (pull, &strand->pulls, others)
        if (pull->holder == holder && pull->data.work.posted)
            return true;
    return false;
}

void fabric_recall(struct fabric *fabric, const void *holder)
{
    int64_t deadline_ms = clock_ms() + RECALL_MS;
    struct fabric_channel *channel;

    TAILQ_FOREACH (channel, &fabric->busy, busy_ones) {
        for (int i = 0; i < channel->strand_count; i++) {
            while (strand_stores_for(&channel->strands[i], holder)) {
                if (clock_ms() > deadline_ms || channel->link->ops->has_ended(channel->link)) {
                    channel_fail(channel, "a read does not end");
                    channel_disconnect(channel);
                }
                rail_collect(channel->strands[i].rail);
                sched_yield();
            }
        }
    }
}
