/* Whether an RDMA endpoint offers its buffers for reading, and says so in its greeting. A fragment
 * may take any lane, so every NIC must be able to read. The NICs and the link are replaced. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include <cmocka.h>

#include "tests/unit/table_fixture.h"
#include "transport/rdma/fabric_parts.h"

enum {
    NODES = 3, /* with a rank each */
    RAILS = 2
};

/* How a greeting begins on the wire. */
static struct {
    uint64_t key;
    uint32_t reads, lane_count;
} greeting;

static bool link_send(struct endpoint *link, struct outgoing *outgoing)
{
    (void)link;
    assert_int_equal(outgoing->frame.kind, LINK_HELLO);
    memcpy(&greeting, outgoing->data, sizeof(greeting));
    return true;
}

static struct endpoint *link_connect(struct transport *transport, int rank)
{
    static const struct endpoint_ops ops = { .send = link_send };
    static struct endpoint link;

    (void)transport;
    link = (struct endpoint){ .ops = &ops, .rank = rank };
    return &link;
}

static struct connection *connection_prepare(struct nic *nic, struct fabric_address *own,
                                             struct error *error)
{
    (void)own;
    (void)error;
    return (struct connection *)nic;
}

/* The two peers' lanes take the rails in opposite orders. */
static void offers_check(bool first_reads, bool second_reads, uint64_t lockable_bytes,
                         bool expected)
{
    static const struct transport_ops link_ops = { .connect = link_connect };
    static const struct fabric_driver driver = { .prepare = connection_prepare };
    static struct fabric fabric;
    struct step_table *table = table_make(NODES, 1);
    struct transport_host host = { .table = table };
    struct transport links = { .ops = &link_ops };
    struct nic nics[RAILS] = { { .reads = first_reads }, { .reads = second_reads } };
    struct rail first = { .nic = &nics[0] }, second = { .nic = &nics[1] };
    struct fabric_endpoint *endpoints[NODES];

    for (int i = 0; i < 2 * NODES; i++)
        table_fabric(table)->rails[i] = (1 << RAILS) - 1;
    fabric = (struct fabric){ .host = &host,
                              .links = &links,
                              .plan = table_fabric(table),
                              .driver = &driver,
                              .usable = true,
                              .lockable_bytes = lockable_bytes,
                              .rails = { &first, &second },
                              .endpoints = endpoints };
    for (int rank = 1; rank < NODES; rank++) {
        struct endpoint *endpoint = fabric_connect(&fabric.transport, rank);

        memset(&greeting, 0, sizeof(greeting));
        endpoint->ops->expect(endpoint);
        assert_int_equal(endpoints[rank]->lanes[0].rail_index, rank - 1);
        assert_int_equal(greeting.lane_count, RAILS);
        assert_int_equal(greeting.reads, expected);
        assert_int_equal(endpoint->exposes, expected);
    }
    for (int rank = 1; rank < NODES; rank++)
        free(endpoints[rank]);
    fabric = (struct fabric){ 0 };
    free(table);
}

static void reads_are_offered_if_every_nic_can_read(void **state)
{
    (void)state;
    offers_check(true, true, RLIM_INFINITY, true);
}

static void one_nic_that_cannot_read_ends_the_offer(void **state)
{
    (void)state;
    offers_check(true, false, RLIM_INFINITY, false);
    offers_check(false, true, RLIM_INFINITY, false);
}

static void a_limit_on_locked_memory_ends_the_offer(void **state)
{
    (void)state;
    offers_check(true, true, 1 << 30, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_are_offered_if_every_nic_can_read),
        cmocka_unit_test(one_nic_that_cannot_read_ends_the_offer),
        cmocka_unit_test(a_limit_on_locked_memory_ends_the_offer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
