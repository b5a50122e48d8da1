/* What the RDMA transport does with packets that come twice, out of turn, malformed or from a
 * stranger. The rest of the transport is replaced by counters. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "transport/rdma/fabric_parts.h"

enum {
    KEY = 77,
    PEER = 1
};

struct sample {
    struct packet_header header;
    struct frame frame;
    uint64_t payload;
};

static struct fabric fabric;
static struct fabric_endpoint *endpoints[2];
static uint64_t delivered, failures, others;

static void deliver(const struct transport_host *host, int rank, const struct frame *frame,
                    const char *payload)
{
    assert_ptr_equal(host, fabric.host);
    assert_int_equal(rank, PEER);
    assert_int_equal(frame->length, sizeof(delivered));
    assert_memory_equal(payload, &delivered, sizeof(delivered));
    delivered++;
}

void endpoint_fail(struct fabric_endpoint *endpoint, const char *cause)
{
    failures += endpoint && cause;
}

void endpoint_probe(struct fabric_endpoint *endpoint)
{
    endpoint->state = ENDPOINT_PROBING;
}

void lane_confirm(struct lane *lane, uint32_t acknowledged)
{
    lane->confirmed = acknowledged;
}

void get_add(struct lane *lane, const struct rget_note *note)
{
    others += lane && note;
}

void rget_returned(struct lane *lane, uint64_t index)
{
    others += lane || index;
}

static int endpoint_make(void **state)
{
    static const struct step_table table = { .rank_count = 2 };
    static const struct transport_host host = { .table = &table, .deliver = deliver };
    struct fabric_endpoint *endpoint = calloc(1, sizeof(*endpoint) + sizeof(struct lane));

    if (!endpoint)
        return -1;
    fabric = (struct fabric){ .host = &host, .endpoints = endpoints };
    TAILQ_INIT(&fabric.busy);
    *endpoint = (struct fabric_endpoint){
        .endpoint.rank = PEER, .fabric = &fabric, .connected = true, .own_key = KEY, .lane_count = 1
    };
    endpoint->lanes[0].endpoint = *state = endpoints[PEER] = endpoint;
    delivered = failures = others = 0;
    return 0;
}

static int endpoint_free(void **state)
{
    free(*state);
    return 0;
}

static struct sample sample_of(uint32_t number, uint64_t payload)
{
    return (struct sample){ { KEY, PEER, number, .kind = PACKET_FRAGMENT },
                            { .total = sizeof(payload), .length = sizeof(payload) },
                            payload };
}

static void take(struct sample sample, size_t size)
{
    packet_take(&fabric, (const char *)&sample, size);
}

static void each_packet_is_taken_once_and_in_turn(void **state)
{
    enum {
        COUNT = 5000
    };
    const uint32_t first = UINT32_MAX - COUNT / 2;
    unsigned seed = 1;

    ((struct fabric_endpoint *)*state)->lanes[0].received = first;
    while (delivered < COUNT) {
        int64_t index = (int64_t)delivered + rand_r(&seed) % (2 * WINDOW_PACKETS) - WINDOW_PACKETS;

        if (index < COUNT)
            take(sample_of(first + (uint32_t)index, index), sizeof(struct sample));
    }
    assert_int_equal(delivered, COUNT);
    assert_int_equal(failures, 0);
    assert_true(LIST_EMPTY(&endpoints[PEER]->lanes[0].held));
}

static void a_stranger_changes_nothing(void **state)
{
    struct sample samples[] = { sample_of(0, 9), sample_of(0, 9), sample_of(0, 9),
                                sample_of(0, 9) };

    (void)state;
    samples[0].header.key++;
    samples[1].header.rank = 0;
    samples[2].header.rank = UINT32_MAX;
    samples[3].header.lane = 1;
    for (size_t i = 0; i < sizeof(samples) / sizeof(samples[0]); i++)
        take(samples[i], sizeof(struct sample));
    take(sample_of(0, 9), sizeof(struct packet_header) - 1);
    take(sample_of(0, 0), sizeof(struct sample));
    assert_int_equal(delivered, 1);
    assert_int_equal(failures + others, 0);
}

static void a_length_that_does_not_fit_fails_the_endpoint(void **state)
{
    struct sample samples[7];

    (void)state;
    for (uint32_t i = 0; i < 7; i++)
        samples[i] = sample_of(i, 0);
    samples[0].frame.length = samples[0].frame.total = 1 << 30;
    samples[1].frame.offset = 8;
    samples[2].frame.offset = UINT64_MAX - 7;
    samples[3].header.kind = PACKET_RGET;
    samples[4].header.kind = PACKET_RETURN;
    samples[5].header.kind = UINT8_MAX;
    samples[6].header.number = 1 << 20;
    for (int i = 0; i < 7; i++)
        take(samples[i], sizeof(struct sample));
    take(sample_of(6, 0), sizeof(struct packet_header) + 8);
    assert_int_equal(failures, 8);
    assert_int_equal(delivered + others, 0);
}

#define ENDPOINT_TEST(test) cmocka_unit_test_setup_teardown(test, endpoint_make, endpoint_free)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENDPOINT_TEST(each_packet_is_taken_once_and_in_turn),
        ENDPOINT_TEST(a_stranger_changes_nothing),
        ENDPOINT_TEST(a_length_that_does_not_fit_fails_the_endpoint),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
