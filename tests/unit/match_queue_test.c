/* The match queue against a plain array, and the length of its lists under regular envelopes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "core/p2p/match_queue.h"

enum {
    COUNT = 3000,
    MANY = 100000
};

static void queue_release(struct match_queue *queue)
{
    if (queue->buckets != &queue->first_bucket)
        free(queue->buckets);
}

static struct envelope envelope_draw(unsigned *seed)
{
    return (struct envelope){ .comm = rand_r(seed) % 3,
                              .number = rand_r(seed) % 40,
                              .round_id = rand_r(seed) % 3,
                              .piece = rand_r(seed) % 2,
                              .call = rand_r(seed) };
}

static void the_oldest_with_an_envelope_is_found(void **state)
{
    static struct transfer transfers[COUNT];
    static bool queued[COUNT];
    struct match_queue queue;
    unsigned seed = 1;
    size_t left = 0;

    (void)state;
    match_queue_init(&queue);
    for (int added = 0; added < COUNT; added++) {
        struct envelope wanted = envelope_draw(&seed);
        struct transfer *oldest = NULL;

        transfers[added].message.frame.envelope = envelope_draw(&seed);
        match_queue_add(&queue, &transfers[added]);
        queued[added] = true;
        left++;
        for (int i = added; i >= 0; i--) {
            const struct envelope *own = &transfers[i].message.frame.envelope;

            if (queued[i] && own->comm == wanted.comm && own->number == wanted.number &&
                own->round_id == wanted.round_id && own->piece == wanted.piece)
                oldest = &transfers[i];
        }
        assert_ptr_equal(match_queue_find(&queue, &wanted), oldest);
        if (oldest && added % 2) {
            match_queue_remove(&queue, oldest);
            queued[oldest - transfers] = false;
            left--;
        }
    }
    const struct transfer *each = TAILQ_FIRST(&queue.all);

    for (int i = 0; i < COUNT; i++) {
        if (queued[i]) {
            assert_ptr_equal(each, &transfers[i]);
            each = TAILQ_NEXT(&transfers[i], queued);
        }
    }
    assert_null(each);
    assert_int_equal(queue.count, left);
    queue_release(&queue);
}

/* Programs count tags up, often in steps of a power of two. */
static void lists_stay_short(void **state)
{
    static struct transfer transfers[MANY];

    (void)state;
    for (int pattern = 0; pattern < 4 * 3; pattern++) {
        struct match_queue queue;

        match_queue_init(&queue);
        for (uint32_t i = 0; i < MANY; i++) {
            uint32_t values[4] = { 0 };

            values[pattern % 4] = i << pattern / 4 * 7;
            transfers[i].message.frame.envelope = (struct envelope){
                .comm = values[0], .number = values[1], .round_id = values[2], .piece = values[3]
            };
            match_queue_add(&queue, &transfers[i]);
        }
        for (size_t i = 0; i <= queue.mask; i++) {
            const struct transfer *each;
            int length = 0;

            TAILQ_FOREACH (each, &queue.buckets[i], waiting)
                length++;
            assert_in_range(length, 0, 24);
        }
        queue_release(&queue);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_oldest_with_an_envelope_is_found),
        cmocka_unit_test(lists_stay_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
