/* Finding a rail's entry in made-up tables of GIDs and partitions. */
#include <arpa/inet.h>
#include <errno.h>

#include "tests/unit/place_fixture.h"
#include "transport/rdma/verbs/verbs_gid.h"

enum {
    ENTRIES = 9
};

/* As on ConnectX, where each address has a RoCE v1 entry and then a v2 one. */
static int entry_read(void *table, int index, struct ibv_gid_entry *entry)
{
    const char *text = ((const char **)table)[index];

    entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    return text && inet_pton(AF_INET6, text, entry->gid.raw) == 1 ? 0 : ENODATA;
}

static int index_of(const char **table, int family, const char *address)
{
    struct table_port port = { .family = family };
    union ibv_gid gid;

    assert_int_equal(inet_pton(family, address, port.address), 1);
    return gid_find(&port, ENTRIES, entry_read, table, &gid);
}

static void the_index_is_each_ports_own(void **state)
{
    const char *plain[ENTRIES] = { "fe80::1", "fe80::1", "::ffff:10.1.0.1", "::ffff:10.1.0.1" };
    const char *holed[ENTRIES] = {
        [2] = "::ffff:10.7.0.2", "::ffff:10.7.0.2", "fd00::2",         "fd00::2",
        "::ffff:10.1.0.2",       "::ffff:10.1.0.2", "::ffff:10.8.0.2",
    };

    (void)state;
    assert_int_equal(index_of(plain, AF_INET, "10.1.0.1"), 3);
    assert_int_equal(index_of(holed, AF_INET, "10.1.0.2"), 7);
    assert_int_equal(index_of(holed, AF_INET6, "fd00::2"), 5);
    assert_int_equal(index_of(holed, AF_INET, "10.8.0.2"), -1);
    assert_int_equal(index_of(plain, AF_INET, "10.1.0.2"), -1);
}

static uint16_t key_read(void *keys, int index)
{
    return ((const uint16_t *)keys)[index];
}

static void the_partition_is_the_first_with_full_membership(void **state)
{
    (void)state;
    assert_int_equal(partition_find(0, 2, key_read, (uint16_t[]){ 0xffff, 0x8001 }), 0);
    assert_int_equal(partition_find(0, 4, key_read, (uint16_t[]){ 0x7fff, 0, 0x8000, 0x8001 }), 3);
    assert_int_equal(partition_find(0, 2, key_read, (uint16_t[]){ 0x7fff, 0 }), 0);
}

static void a_wanted_partition_is_found_whatever_its_membership(void **state)
{
    uint16_t keys[] = { 0xffff, 0x0012, 0x8012, 0x0013, 0 };

    (void)state;
    assert_int_equal(partition_find(0x12, 5, key_read, keys), 2);
    assert_int_equal(partition_find(0x8013, 5, key_read, keys), 3);
    assert_int_equal(partition_find(0x7fff, 5, key_read, keys), 0);
    assert_int_equal(partition_find(0x8014, 5, key_read, keys), -1);
    assert_int_equal(partition_find(0x8000, 5, key_read, keys), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_index_is_each_ports_own),
        cmocka_unit_test(the_partition_is_the_first_with_full_membership),
        cmocka_unit_test(a_wanted_partition_is_found_whatever_its_membership),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
