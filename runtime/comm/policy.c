#include "comm/policy.h"

#include <stdlib.h>

#include "step/bits.h"
#include "step/text.h"

struct forcing {
    const struct algorithm *by_collective[COLLECTIVE_COUNT];
};

static struct forcing step_forcing;

static int forcing_reject(struct word item)
{
    struct error known = { "" };

    for (const struct algorithm *const *each = algorithms; *each; each++) {
        if (each == algorithms || each[-1]->collective != (*each)->collective)
            error_append(&known, "%s%s: ", each == algorithms ? "" : "; ",
                         collective_name((*each)->collective));
        else
            error_append(&known, ", ");
        error_append(&known, "%s", (*each)->name);
    }
    return fail(GCOLL_ERR_ARGUMENT,
                "GCOLL_ALGORITHM names '%.*s', which is unknown; use NAME or COLLECTIVE:NAME from "
                "these (%s)",
                item.length, item.start, known.text);
}

/* A list of NAME, for every collective that has it, or COLLECTIVE:NAME. */
static int forcing_parse(const char *text, struct forcing *forcing)
{
    struct word rest = word_of(text), item;

    *forcing = (struct forcing){ 0 };
    while (word_split(&rest, ',', &item)) {
        struct word collective, name = item;
        bool found = item.length == 0 || word_is(item, "auto");

        word_split(&name, ':', &collective);
        for (const struct algorithm *const *each = algorithms; *each; each++) {
            if (name.start ? word_is(collective, collective_name((*each)->collective)) &&
                                 word_is(name, (*each)->name)
                           : word_is(item, (*each)->name)) {
                forcing->by_collective[(*each)->collective] = *each;
                found = true;
            }
        }
        if (!found)
            return forcing_reject(item);
    }
    return GCOLL_OK;
}

int policy_setup(void)
{
    const struct tuning_rule *rules = table_rules(runtime.table);
    const char *text = getenv("GCOLL_ALGORITHM");

    for (uint32_t i = 0; i < runtime.table->rule_count; i++) {
        enum collective collective = collective_find(rules[i].collective);

        if (collective == COLLECTIVE_COUNT)
            return fail(GCOLL_ERR_ARGUMENT,
                        "rule %u of the tuning table names the collective '%s', which is unknown; "
                        "use one such as allreduce or reduce_scatter",
                        i + 1, rules[i].collective);
        if (collective_family(collective) != collective)
            return fail(
                GCOLL_ERR_ARGUMENT,
                "rule %u of the tuning table is for %s, which follows the rules for %s; remove it",
                i + 1, rules[i].collective, collective_name(collective_family(collective)));
        if (!algorithm_find(collective, rules[i].algorithm))
            return fail(GCOLL_ERR_ARGUMENT,
                        "rule %u of the tuning table names the algorithm '%s' for '%s', which is "
                        "unknown; write the table anew with `gcoll tune`",
                        i + 1, rules[i].algorithm, rules[i].collective);
    }
    return forcing_parse(text ? text : runtime.table->algorithm, &step_forcing);
}

static int fewest_rails(const struct gcoll_comm *comm)
{
    const struct layout *layout = &comm->layout;
    int fewest = layout->networked ? MAX_RAILS : 0;

    for (int node = 0; node < layout->nodes && layout->networked; node++) {
        int rank = comm_world_rank(comm, layout->order[layout->node_start[node]]);

        fewest = int_min(fewest, bits_count(table_node_of(runtime.table, rank)->rails));
    }
    return fewest;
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

int policy_make(struct gcoll_comm *comm, const char *forced)
{
    const struct tuning_rule *rules = table_rules(runtime.table);
    struct forcing forcing = step_forcing;
    int rails = fewest_rails(comm), count = 0, result;

    if (forced && (result = forcing_parse(forced, &forcing)) < 0)
        return result;
    struct preference *preferences =
        malloc((COLLECTIVE_COUNT + runtime.table->rule_count) * sizeof(*preferences));

    if (!preferences)
        return fail_for_memory();
    for (int i = 0; i < COLLECTIVE_COUNT; i++)
        if (forcing.by_collective[i])
            preferences[count++] = (struct preference){ forcing.by_collective[i], UINT64_MAX };
    /* Rules measured on just this many nodes come first. */
    for (int exact = 1; exact >= 0; exact--) {
        for (uint32_t i = 0; i < runtime.table->rule_count; i++) {
            const struct algorithm *algorithm = rule_algorithm(&rules[i], &comm->layout, rails);

            if (algorithm && ((int)rules[i].nodes == layout_real_nodes(&comm->layout)) == exact)
                preferences[count++] = (struct preference){ algorithm, rules[i].max_bytes };
        }
    }
    free((void *)comm->policy.preferences);
    comm->policy = (struct policy){ rails, preferences, count, runtime.crowded };
    return GCOLL_OK;
}
