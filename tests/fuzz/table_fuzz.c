/* The step table: its check, and the library's communicators over a table that passes. */
#include <unistd.h>

#include "core/comm_make.h"
#include "proto/table_check.h"
#include "tests/engine/context_fixture.h"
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

static void communicators_make(const struct step_table *table)
{
    static const char *const names[] = { "world", "node", "cross", "dp", "tp+dp", "unknown" };
    int agent_fd;
    struct context *context = context_open(table, OWN_RANK, &agent_fd);

    if (context) {
        context->log.level = LEVEL_WARN;
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            gcoll_comm *comm = context_comm(context, names[i]);

            if (comm && !comm->layout_holders)
                comm_lay_out(comm);
        }
        context_close(context);
    }
    close(agent_fd);
}

bool fuzz_input(void *data, size_t size)
{
    const struct step_table *table = data;

    if (!table_is_sound(table, size, OWN_RANK))
        return false;
    for (int rank = 0; rank < (int)table->rank_count; rank++) {
        text_touch(table_node_of(table, rank)->name);
        if (table_node_of(table, rank) != table_node_of(table, OWN_RANK))
            assert(table_pair_first_rail(table, OWN_RANK, rank) < MAX_RAILS);
        if (table_fabric(table))
            table_pair_fabric_rails(table, OWN_RANK, rank);
    }
    communicators_make(table);
    return true;
}
