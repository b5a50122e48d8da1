/* Lays out the step table, and chooses the rails between a pair of ranks. */
#include "proto/table.h"

#include "util/bits.h"

struct step_table table_header(uint32_t rank_count, uint32_t node_count, uint32_t rule_count)
{
    struct step_table table = {
        .rank_count = rank_count,
        .node_count = node_count,
        .rule_count = rule_count,
        .ranks_offset = sizeof(table),
        .link_budget = UINT32_MAX,
    };

    table.nodes_offset = table.ranks_offset + rank_count * sizeof(struct table_rank);
    table.rules_offset = table.nodes_offset + node_count * sizeof(struct table_node);
    table.order_offset = table.rules_offset + rule_count * sizeof(struct tuning_rule);
    table.bytes = table.order_offset + rank_count * sizeof(uint32_t);
    return table;
}

void table_header_add_fabric(struct step_table *table)
{
    table->fabric_offset = (table->bytes + 7) & ~UINT64_C(7);
    table->bytes = table->fabric_offset + sizeof(struct table_fabric) +
                   (table->rank_count + table->node_count) * sizeof(uint64_t);
}

uint32_t table_link_budget(uint32_t file_limit, uint32_t ranks)
{
    int64_t links = (int64_t)file_limit * 3 / 4 - (int64_t)ranks * 3 - 64;

    return links > 16 ? (uint32_t)links : 16;
}

static uint64_t rails_between(uint64_t usable, uint64_t near_a, uint64_t near_b)
{
    near_a &= usable;
    near_b &= usable;
    if (near_a & near_b)
        return near_a & near_b;
    return near_a | near_b ? near_a | near_b : usable;
}

uint64_t table_pair_rails(const struct step_table *table, int a, int b)
{
    return rails_between(table_node_of(table, a)->rails & table_node_of(table, b)->rails,
                         table_ranks(table)[a].rails, table_ranks(table)[b].rails);
}

uint64_t table_pair_fabric_rails(const struct step_table *table, int a, int b)
{
    const struct table_fabric *fabric = table_fabric(table);

    if (!fabric)
        return 0;
    const uint64_t *by_rank = fabric->rails, *by_node = by_rank + table->rank_count;

    return rails_between(by_node[table_ranks(table)[a].node] & by_node[table_ranks(table)[b].node],
                         by_rank[a], by_rank[b]);
}

int table_pair_first_rail(const struct step_table *table, int a, int b)
{
    uint64_t rails = table_pair_rails(table, a, b);

    return bits_nth(rails, (a + b) / 2 % bits_count(rails));
}
