/* The table of algorithm names, and the checks of overrides and tuning rules against it. */
#include "config/algorithm_names.h"

#include <string.h>

#include "util/bits.h"
#include "util/text.h"

const struct algorithm_name algorithm_names[] = {
    { "allreduce", "recursive-doubling" },
    { "allreduce", "halving-doubling" },
    { "allreduce", "ring" },
    { "allreduce", "double-tree" },
    { "broadcast", "knomial" },
    { "broadcast", "pipeline" },
    { "reduce", "knomial" },
    { "reduce", "pipeline" },
    { "allgather", "direct" },
    { "allgather", "ring" },
    { "allgather", "logarithmic" },
    { "reduce_scatter", "direct" },
    { "reduce_scatter", "ring" },
    { "reduce_scatter", "logarithmic" },
    { "alltoall", "pairwise" },
    { "alltoall", "aggregated" },
    { "alltoall", "bruck" },
    { "gather", "direct" },
    { "gather", "logarithmic" },
    { "scatter", "direct" },
    { "scatter", "logarithmic" },
    { NULL, NULL },
};

/* These collectives have no algorithms of their own, and follow another's rules. */
static const struct {
    const char *collective, *leader;
} followers[] = {
    { "barrier", "allreduce" },
    { "allgatherv", "allgather" },
    { "alltoallv", "alltoall" },
};

static uint64_t names_for(const char *collective)
{
    uint64_t set = 0;

    for (int i = 0; algorithm_names[i].name; i++)
        if (!strcmp(algorithm_names[i].collective, collective))
            set |= bit(i);
    return set;
}

static int override_reject(const char *origin, struct word item, struct error *error)
{
    struct error known = { "" };

    for (int i = 0; algorithm_names[i].name; i++) {
        const struct algorithm_name *each = &algorithm_names[i];

        if (bits_first(names_for(each->collective)) == i)
            error_append(&known, "%s%s: %s", i ? "; " : "", each->collective, each->name);
        else
            error_append(&known, ", %s", each->name);
    }
    return error_set(
        error, "%s names '%.*s', which is unknown; use NAME or COLLECTIVE:NAME from these (%s)",
        origin, item.length, item.start, known.text);
}

int override_parse(const char *origin, const char *text, uint64_t *forced, struct error *error)
{
    struct word rest = word_of(text), item;

    *forced = 0;
    while (word_split(&rest, ',', &item)) {
        struct word collective, name = item;
        bool found = item.length == 0 || word_is(item, "auto");

        word_split(&name, ':', &collective);
        for (int i = 0; algorithm_names[i].name; i++) {
            const struct algorithm_name *each = &algorithm_names[i];

            if (name.start ? word_is(collective, each->collective) && word_is(name, each->name)
                           : word_is(item, each->name)) {
                *forced = (*forced & ~names_for(each->collective)) | bit(i);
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
    uint64_t set = names_for(collective);

    for (size_t i = 0; i < sizeof(followers) / sizeof(followers[0]); i++)
        if (!strcmp(followers[i].collective, collective))
            return error_set(
                error,
                "rule %u of the tuning table is for %s, which follows the rules for %s; remove it",
                number, collective, followers[i].leader);
    if (!set)
        return error_set(error,
                         "rule %u of the tuning table names the collective '%s', which is unknown; "
                         "use one such as allreduce or reduce_scatter",
                         number, collective);
    for (; set; set &= set - 1)
        if (!strcmp(algorithm_names[bits_first(set)].name, algorithm))
            return 0;
    return error_set(error,
                     "rule %u of the tuning table names the algorithm '%s' for '%s', which is "
                     "unknown; write the table anew with `gcoll tune`",
                     number, algorithm, collective);
}
