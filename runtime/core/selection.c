/* Turns GCOLL_ALGORITHM and the step's tuning rules into a communicator's list of preferences,
 * and gives it its share of the links. */
#include "core/selection.h"

#include <stdlib.h>

#include "core/last_error.h"
#include "util/bits.h"

/* Beyond these, links cost too much memory and time to open, whatever the limit on files. */
enum {
    MAX_PAIRS_OF_NODE = 32768,
    MAX_PAIRS_OF_RANK = 1024
};

static int override_take(const char *text, uint64_t *override)
{
    struct error error;

    if (override_parse("GCOLL_ALGORITHM", text, override, &error) < 0)
        return fail(GCOLL_ERR_ARGUMENT, "%s", error.text);
    return GCOLL_OK;
}

int selection_setup(struct context *context)
{
    const struct tuning_rule *rules = table_rules(context->table);
    const char *text = getenv("GCOLL_ALGORITHM");
    struct error error;

    for (uint32_t i = 0; i < context->table->rule_count; i++)
        if (rule_names_check(i + 1, rules[i].collective, rules[i].algorithm, &error) < 0)
            return fail(GCOLL_ERR_ARGUMENT, "%s", error.text);
    return override_take(text && *text ? text : context->table->algorithm, &context->override);
}

/* Of the step's nodes that a communicator spans. */
struct extremes {
    int fewest_rails, most_rails, most_ranks;
};

static struct extremes extremes_of(const struct gcoll_comm *comm)
{
    const struct step_table *table = comm->context->table;
    const struct table_fabric *fabric = table_fabric(table);
    const struct layout *layout = &comm->layout;
    struct extremes found = { layout->networked ? MAX_RAILS : 0, 1, 1 };

    for (int i = 0; i < layout->nodes && layout->networked; i++) {
        int rank = comm_world_rank(comm, layout_rank_at(layout, layout->node_start[i]));
        const struct table_node *node = table_node_of(table, rank);
        int rails = bits_count(node->rails);

        found.fewest_rails = int_min(found.fewest_rails, rails);
        if (fabric) {
            int lanes = bits_count(fabric->rails[table->rank_count + (node - table_nodes(table))]);

            rails = lanes > rails ? lanes : rails;
        }
        found.most_rails = rails > found.most_rails ? rails : found.most_rails;
        found.most_ranks =
            (int)node->count > found.most_ranks ? (int)node->count : found.most_ranks;
    }
    return found;
}

/* A pair may have a link, or a queue pair, on every rail. The communicator gets its ranks' share of
 * the node's budget, because the other ranks may be in communicators like it. */
static int pair_budget(const struct gcoll_comm *comm, struct extremes extremes)
{
    uint32_t pairs = comm->context->table->link_budget / extremes.most_rails;
    int local = comm->layout.max_local;

    return int_min((pairs < MAX_PAIRS_OF_NODE ? (int)pairs : MAX_PAIRS_OF_NODE) * local /
                       extremes.most_ranks,
                   MAX_PAIRS_OF_RANK * local);
}

/* A rule measured on one number of nodes serves all up to the same power of two. */
static const struct algorithm *rule_algorithm(const struct tuning_rule *rule,
                                              const struct layout *layout, int rails)
{
    if (log2_up((int)rule->nodes) != log2_up(layout_real_nodes(layout)) ||
        (int)rule->ranks_per_node != layout_ranks_per_node(layout) || (int)rule->rails != rails)
        return NULL;
    return algorithm_find(collective_find(rule->collective), rule->algorithm);
}

int selection_make(struct gcoll_comm *comm, const char *forced)
{
    const struct context *context = comm->context;
    const struct tuning_rule *rules = table_rules(context->table);
    uint64_t override = context->override;
    struct extremes extremes = extremes_of(comm);
    int rails = extremes.fewest_rails, count = 0, result;

    if (forced && (result = override_take(forced, &override)) < 0)
        return result;
    struct preference *preferences =
        malloc((COLLECTIVE_COUNT + context->table->rule_count) * sizeof(*preferences));

    if (!preferences)
        return fail_for_memory();
    for (; override; override &= override - 1)
        preferences[count++] = (struct preference){ algorithms[bits_first(override)], UINT64_MAX };
    /* Rules measured on just this many nodes come first. */
    for (int exact = 1; exact >= 0; exact--) {
        for (uint32_t i = 0; i < context->table->rule_count; i++) {
            const struct algorithm *algorithm = rule_algorithm(&rules[i], &comm->layout, rails);

            if (algorithm && ((int)rules[i].nodes == layout_real_nodes(&comm->layout)) == exact)
                preferences[count++] = (struct preference){ algorithm, rules[i].max_bytes };
        }
    }
    layout_set_budget(&comm->layout, pair_budget(comm, extremes));
    free((void *)comm->selection.preferences);
    comm->selection = (struct selection){ rails, preferences, count, context->oversubscribed,
                                          extremes.most_ranks };
    return GCOLL_OK;
}
