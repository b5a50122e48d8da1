/* Making a match queue, and growing it. */
#include "core/p2p/match_queue.h"

#include <stdlib.h>

void match_queue_init(struct match_queue *queue)
{
    *queue = (struct match_queue){ .buckets = &queue->first_bucket };
    TAILQ_INIT(&queue->all);
    TAILQ_INIT(&queue->first_bucket);
}

void match_queue_grow(struct match_queue *queue)
{
    size_t count = 2 * (queue->mask + 1);
    struct transfer_list *grown = malloc(count * sizeof(*grown));
    struct transfer *each;

    if (!grown)
        return;
    for (size_t i = 0; i < count; i++)
        TAILQ_INIT(&grown[i]);
    if (queue->buckets != &queue->first_bucket)
        free(queue->buckets);
    queue->buckets = grown;
    queue->mask = count - 1;
    TAILQ_FOREACH (each, &queue->all, queued) {
        struct transfer_list *bucket = match_queue_bucket(queue, &each->message.frame.envelope);

        TAILQ_INSERT_TAIL(bucket, each, waiting);
    }
}
