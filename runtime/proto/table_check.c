/* Checks the bounds and the consistency of each part of a step table. */
#include "proto/table_check.h"

#include <string.h>

#define TEXT_ENDS(field) (memchr(field, '\0', sizeof(field)) != NULL)

static bool part_fits(const struct step_table *table, uint64_t offset, uint64_t bytes)
{
    return offset >= sizeof(*table) && offset % 8 == 0 && offset <= table->bytes &&
           bytes <= table->bytes - offset;
}

static bool header_is_sound(const struct step_table *table, size_t size)
{
    return size >= sizeof(*table) && table->bytes <= size && table->rank_count <= MAX_RANKS &&
           table->node_count <= MAX_NODES && table->rule_count <= MAX_TUNING_RULES &&
           part_fits(table, table->ranks_offset, table->rank_count * sizeof(struct table_rank)) &&
           part_fits(table, table->nodes_offset, table->node_count * sizeof(struct table_node)) &&
           part_fits(table, table->rules_offset, table->rule_count * sizeof(struct tuning_rule)) &&
           part_fits(table, table->order_offset, table->rank_count * sizeof(uint32_t)) &&
           TEXT_ENDS(table->algorithm) && TEXT_ENDS(table->mesh_problem) &&
           TEXT_ENDS(table->nccl_prebuild);
}

static bool mesh_is_sound(const struct mesh *mesh, uint32_t rank_count)
{
    uint64_t product = 1;

    if (mesh->axis_count > MAX_MESH_AXES)
        return false;
    for (uint32_t i = 0; i < mesh->axis_count; i++)
        if (!TEXT_ENDS(mesh->axes[i].name) || (product *= mesh->axes[i].size) > rank_count)
            return false;
    return mesh->axis_count == 0 || product == rank_count;
}

static bool rules_are_sound(const struct step_table *table)
{
    for (uint32_t i = 0; i < table->rule_count; i++) {
        const struct tuning_rule *rule = &table_rules(table)[i];

        if (!TEXT_ENDS(rule->collective) || !TEXT_ENDS(rule->algorithm) || rule->nodes == 0 ||
            rule->nodes > MAX_NODES)
            return false;
    }
    return true;
}

/* The order names as many ranks as there are, and each points back to its place: so all do.
 * A node's ranks go through its tasks in order. */
static bool nodes_are_sound(const struct step_table *table)
{
    const struct table_rank *ranks = table_ranks(table);
    const uint32_t *order = table_order(table);
    uint32_t place = 0;

    for (uint32_t i = 0; i < table->node_count; i++) {
        const struct table_node *node = &table_nodes(table)[i];

        if (node->first != place || node->count == 0 || node->count > MAX_LOCAL_TASKS ||
            node->count > table->rank_count - place || !TEXT_ENDS(node->name))
            return false;
        for (uint32_t local = 0, task = 0; local < node->count; local++) {
            uint32_t rank = order[place++];

            if (rank >= table->rank_count || ranks[rank].node != i || ranks[rank].local != local ||
                ranks[rank].task - task > (local > 0))
                return false;
            task = ranks[rank].task;
        }
    }
    return place == table->rank_count;
}

static bool nodes_are_joined(const struct step_table *table, const struct table_node *own)
{
    const struct table_node *nodes = table_nodes(table);

    for (const struct table_node *node = nodes; node < nodes + table->node_count; node++)
        if (node != own && !(node->rails & own->rails))
            return false;
    return true;
}

static bool fabric_is_sound(const struct step_table *table)
{
    uint64_t set_count = table->rank_count + table->node_count;

    if (table->fabric_offset == 0)
        return true;
    if (!part_fits(table, table->fabric_offset,
                   sizeof(struct table_fabric) + set_count * sizeof(uint64_t)))
        return false;
    const struct table_fabric *fabric = table_fabric(table);

    for (const struct table_port *port = fabric->ports; port < fabric->ports + MAX_RAILS; port++)
        if (!TEXT_ENDS(port->name) || !TEXT_ENDS(port->device) || !TEXT_ENDS(port->pci))
            return false;
    return TEXT_ENDS(fabric->name) && TEXT_ENDS(fabric->provider);
}

bool table_serves(const struct step_table *table, size_t size, uint32_t rank)
{
    if (!header_is_sound(table, size) || rank >= table->rank_count ||
        table_ranks(table)[rank].node >= table->node_count)
        return false;
    const struct table_node *node = table_node_of(table, (int)rank);

    return table_ranks(table)[rank].local < node->count && node->count <= MAX_LOCAL_TASKS &&
           TEXT_ENDS(node->name) && mesh_is_sound(&table->mesh, table->rank_count) &&
           rules_are_sound(table) && fabric_is_sound(table);
}

bool table_is_sound(const struct step_table *table, size_t size, uint32_t rank)
{
    return table_serves(table, size, rank) && nodes_are_sound(table) &&
           nodes_are_joined(table, table_node_of(table, (int)rank));
}
