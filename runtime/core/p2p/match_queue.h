/* A queue of transfers in which one is found by a hash of its envelope, so that the time does not
 * grow with their number. Those with the same envelope stay in the order of their insertion, which
 * keeps messages with one tag in order. The table starts as a single bucket. */
#pragma once

#include <stddef.h>

#include "core/p2p/transfer.h"

void match_queue_init(struct match_queue *queue);

/* Doubles the buckets. If memory runs out they stay as they are, which is only slower. */
void match_queue_grow(struct match_queue *queue);

/* The list that holds every transfer with this envelope, among others. */
static inline struct transfer_list *match_queue_bucket(const struct match_queue *queue,
                                                       const struct envelope *envelope)
{
    const uint64_t odd = 0x9e3779b97f4a7c15U;

    if (queue->mask == 0)
        return queue->buckets;
    uint64_t hash = (envelope->comm + envelope->number) * odd;

    hash = ((hash ^ hash >> 32) + ((uint64_t)envelope->round_id << 32 | envelope->piece)) * odd;
    return &queue->buckets[((hash ^ hash >> 32) * odd >> 32) & queue->mask];
}

static inline void match_queue_add(struct match_queue *queue, struct transfer *transfer)
{
    if (++queue->count > 4 * (queue->mask + 1))
        match_queue_grow(queue);
    struct transfer_list *bucket = match_queue_bucket(queue, &transfer->message.frame.envelope);

    TAILQ_INSERT_TAIL(bucket, transfer, waiting);
    TAILQ_INSERT_TAIL(&queue->all, transfer, queued);
}

static inline void match_queue_remove(struct match_queue *queue, struct transfer *transfer)
{
    struct transfer_list *bucket = match_queue_bucket(queue, &transfer->message.frame.envelope);

    TAILQ_REMOVE(bucket, transfer, waiting);
    TAILQ_REMOVE(&queue->all, transfer, queued);
    queue->count--;
}

/* The oldest transfer for the same message, whatever its call's signature, or NULL. */
static inline struct transfer *match_queue_find(const struct match_queue *queue,
                                                const struct envelope *wanted)
{
    struct transfer *transfer;

    TAILQ_FOREACH (transfer, match_queue_bucket(queue, wanted), waiting) {
        const struct envelope *own = &transfer->message.frame.envelope;

        if (own->number == wanted->number && own->round_id == wanted->round_id &&
            own->piece == wanted->piece && own->comm == wanted->comm)
            break;
    }
    return transfer;
}
