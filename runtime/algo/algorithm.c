/* The table of all algorithms. Overrides and tuning tables are checked against its names. */
#include "algo/algorithm.h"

#include <string.h>

#include "util/bits.h"
#include "util/text.h"

const struct algorithm *const algorithms[] = {
    &allreduce_recursive_doubling,
    &allreduce_halving_doubling,
    &allreduce_ring,
    &allreduce_double_tree,
    &allreduce_hierarchical,
    &broadcast_knomial,
    &broadcast_pipeline,
    &broadcast_hierarchical,
    &reduce_knomial,
    &reduce_pipeline,
    &reduce_hierarchical,
    &allgather_direct,
    &allgather_ring,
    &allgather_logarithmic,
    &allgather_relayed,
    &allgather_hierarchical,
    &reduce_scatter_direct,
    &reduce_scatter_ring,
    &reduce_scatter_logarithmic,
    &reduce_scatter_relayed,
    &reduce_scatter_hierarchical,
    &alltoall_pairwise,
    &alltoall_aggregated,
    &alltoall_bruck,
    &alltoall_relayed,
    &alltoall_hierarchical,
    &gather_direct,
    &gather_logarithmic,
    &gather_relayed,
    &scatter_direct,
    &scatter_logarithmic,
    &scatter_relayed,
    NULL,
};

const char *collective_name(enum collective collective)
{
    static const char *const names[COLLECTIVE_COUNT] = {
        "barrier",   "broadcast", "reduce", "allreduce", "reduce_scatter",
        "allgather", "alltoall",  "gather", "scatter",   "allgatherv",
        "alltoallv", "send",      "recv",
    };

    return collective < COLLECTIVE_COUNT ? names[collective] : "unknown";
}

enum collective collective_find(const char *name)
{
    enum collective collective = 0;

    while (collective < COLLECTIVE_COUNT && strcmp(collective_name(collective), name) != 0)
        collective++;
    return collective;
}

enum collective collective_family(enum collective collective)
{
    switch (collective) {
    case COLLECTIVE_BARRIER:
        return COLLECTIVE_ALLREDUCE;
    case COLLECTIVE_ALLGATHERV:
        return COLLECTIVE_ALLGATHER;
    case COLLECTIVE_ALLTOALLV:
        return COLLECTIVE_ALLTOALL;
    default:
        return collective;
    }
}

const struct algorithm *algorithm_find(enum collective collective, const char *name)
{
    for (const struct algorithm *const *each = algorithms; *each; each++)
        if ((*each)->collective == collective_family(collective) && !strcmp((*each)->name, name))
            return *each;
    return NULL;
}

const char *algorithm_name_at(enum collective collective, int index)
{
    for (const struct algorithm *const *each = algorithms; *each; each++)
        if ((*each)->collective == collective_family(collective) && index-- == 0)
            return (*each)->name;
    return NULL;
}

static int override_reject(const char *origin, struct word item, struct error *error)
{
    struct error known = { "" };

    for (int i = 0; algorithms[i]; i++) {
        if (i == 0 || algorithms[i]->collective != algorithms[i - 1]->collective)
            error_append(&known, "%s%s: %s", i ? "; " : "",
                         collective_name(algorithms[i]->collective), algorithms[i]->name);
        else
            error_append(&known, ", %s", algorithms[i]->name);
    }
    return error_set(
        error, "%s names '%.*s', which is unknown; use NAME or COLLECTIVE:NAME from these (%s)",
        origin, item.length, item.start, known.text);
}

int override_parse(const char *origin, const char *text, uint64_t *override, struct error *error)
{
    struct word rest = word_of(text), item;
    uint64_t chosen[COLLECTIVE_COUNT] = { 0 };

    *override = 0;
    while (word_split(&rest, ',', &item)) {
        struct word collective, name = item;
        bool found = item.length == 0 || word_is(item, "auto");

        word_split(&name, ':', &collective);
        for (int i = 0; algorithms[i]; i++) {
            const struct algorithm *each = algorithms[i];

            if (name.start ? word_is(collective, collective_name(each->collective)) &&
                                 word_is(name, each->name)
                           : word_is(item, each->name)) {
                *override = (*override & ~chosen[each->collective]) | bit(i);
                chosen[each->collective] = bit(i);
                found = true;
            }
        }
        if (!found)
            return override_reject(origin, item, error);
    }
    return 0;
}

int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error)
{
    enum collective found = collective_find(collective);

    if (collective_family(found) != found)
        return error_set(
            error,
            "rule %u of the tuning table is for %s, which follows the rules for %s; remove it",
            number, collective, collective_name(collective_family(found)));
    if (!algorithm_name_at(found, 0))
        return error_set(error,
                         "rule %u of the tuning table names the collective '%s', which is unknown; "
                         "use one such as allreduce or reduce_scatter",
                         number, collective);
    if (!algorithm_find(found, algorithm))
        return error_set(error,
                         "rule %u of the tuning table names the algorithm '%s' for '%s', which is "
                         "unknown; write the table anew with `gcoll tune`",
                         number, algorithm, collective);
    return 0;
}
