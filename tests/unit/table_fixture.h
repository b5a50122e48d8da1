/* A sound step table, with ranks dealt to the nodes in turn. */
#pragma once

#include <stdlib.h>

#include "proto/table.h"

/* The caller frees it. With more than two nodes it has a fabric. */
static inline struct step_table *table_make(uint32_t node_count, uint32_t per_node)
{
    struct step_table header = table_header(node_count * per_node, node_count, 1);

    if (node_count > 2)
        table_header_add_fabric(&header);
    struct step_table *table = calloc(1, header.bytes);

    if (!table)
        abort();
    *table = header;
    table->mesh = (struct mesh){ 2, { { "dp", node_count }, { "tp", per_node } } };
    table_rules(table)[0] = (struct tuning_rule){ "allreduce", "ring", 2, 2, 2, .max_bytes = 4096 };
    for (uint32_t node = 0; node < node_count; node++) {
        table_nodes(table)[node] =
            (struct table_node){ node * per_node, per_node, per_node, .rails = 3, .name = "n" };
        for (uint32_t local = 0; local < per_node; local++) {
            table_ranks(table)[local * node_count + node] =
                (struct table_rank){ node, local, local, .rails = 3 };
            table_order(table)[node * per_node + local] = local * node_count + node;
        }
    }
    return table;
}
