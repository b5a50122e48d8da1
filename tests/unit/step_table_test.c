#include "proto/table_check.h"
#include "tests/unit/step_fixture.h"
#include "tests/unit/table_fixture.h"

#define assert_refused_after(damage)                                                               \
    do {                                                                                           \
        struct step_table *table = table_make(3, 2);                                               \
        size_t size = table->bytes;                                                                \
                                                                                                   \
        (damage);                                                                                  \
        assert_false(table_is_sound(table, size, 0));                                              \
        free(table);                                                                               \
    } while (0)

static void a_table_serves_its_own_ranks_if_it_is_whole(void **state)
{
    struct step_table *table = table_make(3, 2);

    (void)state;
    for (uint32_t rank = 0; rank <= 6; rank++)
        assert_int_equal(table_is_sound(table, table->bytes, rank), rank < 6);
    for (size_t size = 0; size < table->bytes; size++)
        assert_false(table_is_sound(table, size, 0));
    free(table);
}

static void damage_is_refused(void **state)
{
    (void)state;
    assert_refused_after(table->rank_count++);
    assert_refused_after(table->node_count--);
    assert_refused_after(table->rule_count = 1000);
    assert_refused_after(table->nodes_offset = UINT64_MAX - 7);
    assert_refused_after(table->ranks_offset += 4);
    assert_refused_after(table->mesh.axis_count = MAX_MESH_AXES + 1);
    assert_refused_after(table->mesh.axes[1].size = 0);
    assert_refused_after(memset(table->algorithm, 'a', sizeof(table->algorithm)));
    assert_refused_after(memset(table_nodes(table)[2].name, 'n', NODE_NAME_BYTES));
    assert_refused_after(table_nodes(table)[1].rails = 4);
    assert_refused_after(table_nodes(table)[2].count++);
    assert_refused_after(table_ranks(table)[5].node = 3);
    assert_refused_after(table_ranks(table)[5].local = 2);
    assert_refused_after(table_ranks(table)[5].task = 2);
    assert_refused_after(table_ranks(table)[2].task = 1);
    assert_refused_after(table_order(table)[5] = 6);
    assert_refused_after(table_rules(table)[0].nodes = 0);
    assert_refused_after(table->fabric_offset += 8);
    assert_refused_after(
        memset((char *)table + table->fabric_offset + offsetof(struct table_fabric, provider), 'p',
               PROVIDER_NAME_BYTES));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_serves_its_own_ranks_if_it_is_whole),
        cmocka_unit_test(damage_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
