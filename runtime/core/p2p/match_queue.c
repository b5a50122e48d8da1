/* Growing a match queue, and visiting its transfers. */
#include "core/p2p/match_queue.h"

#include <stdlib.h>

void match_queue_init(struct match_queue *queue)
{
    *queue = (struct match_queue){ .buckets = &queue->first_bucket };
    TAILQ_INIT(&queue->first_bucket);
}

void match_queue_grow(struct match_queue *queue)
{
    struct transfer_list *old = queue->buckets;
    size_t old_count = queue->mask + 1;
    struct transfer_list *grown = malloc(2 * old_count * sizeof(*grown));

    if (!grown)
        return;
    for (size_t i = 0; i < 2 * old_count; i++)
        TAILQ_INIT(&grown[i]);
    queue->buckets = grown;
    queue->mask = 2 * old_count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (struct transfer *each = TAILQ_FIRST(&old[i]), *next; each; each = next) {
            struct transfer_list *bucket = match_queue_bucket(queue, &each->message.frame.envelope);

            next = TAILQ_NEXT(each, waiting);
            TAILQ_INSERT_TAIL(bucket, each, waiting);
        }
    }
    if (old != &queue->first_bucket)
        free(old);
}

struct transfer *match_queue_next(const struct match_queue *queue, const struct transfer *previous)
{
    const struct transfer_list *bucket = queue->buckets;

    if (queue->count == 0)
        return NULL;
    if (previous && TAILQ_NEXT(previous, waiting))
        return TAILQ_NEXT(previous, waiting);
    if (previous)
        bucket = match_queue_bucket(queue, &previous->message.frame.envelope) + 1;
    for (; bucket <= queue->buckets + queue->mask; bucket++)
        if (!TAILQ_EMPTY(bucket))
            return TAILQ_FIRST(bucket);
    return NULL;
}
