/* The step table: its check, and the library's communicators over a table that passes. */
#include "api/prebuilt.c" /* NOLINT(bugprone-suspicious-include): its cache must be emptied */
#include "core/policy.h"
#include "proto/table_check.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"

enum {
    OWN_RANK = 1
};

void fuzz_seeds(void)
{
    for (uint32_t nodes = 1; nodes <= 3; nodes++) {
        struct step_table *table = table_make(nodes, 2);

        seed_append(table, table->bytes);
        seed_end();
        free(table);
    }
}

static void communicators_make(void)
{
    static const char *const names[] = { "world", "node", "cross", "dp", "tp+dp", "unknown" };
    gcoll_comm *comm;

    for (size_t i = 0; i < COUNT_OF(names); i++)
        prebuilt_get(names[i], "", &comm);
    for (int i = 0; i < PREBUILT_COUNT; i++) {
        if (prebuilt[i]) {
            prebuilt[i]->prebuilt = false;
            gcoll_comm_free(prebuilt[i]);
        }
        prebuilt[i] = NULL;
    }
}

bool fuzz_input(void *data, size_t size)
{
    const struct step_table *table = data;

    if (!table_is_sound(table, size, OWN_RANK))
        return false;
    runtime.state = RUNTIME_ATTACHED;
    runtime.table = table;
    runtime.rank = OWN_RANK;
    runtime.local = (int)table_ranks(table)[OWN_RANK].local;
    runtime.local_count = (int)table_node_of(table, OWN_RANK)->count;
    for (int rank = 0; rank < (int)table->rank_count; rank++) {
        text_touch(node_name_of(rank));
        if (table_node_of(table, rank) != table_node_of(table, OWN_RANK))
            assert(table_pair_first_rail(table, OWN_RANK, rank) < MAX_RAILS);
        if (table_fabric(table))
            table_pair_fabric_rails(table, OWN_RANK, rank);
    }
    if (policy_setup() == GCOLL_OK)
        communicators_make();
    return true;
}
