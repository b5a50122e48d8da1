#include "algo/names.h"

#include "step/text.h"

static int forcing_reject(const char *origin, struct word item, struct error *error)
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
    return error_set(
        error, "%s names '%.*s', which is unknown; use NAME or COLLECTIVE:NAME from these (%s)",
        origin, item.length, item.start, known.text);
}

int forcing_parse(const char *origin, const char *text, struct forcing *forcing,
                  struct error *error)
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
            return forcing_reject(origin, item, error);
    }
    return 0;
}

int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error)
{
    enum collective found = collective_find(collective);

    if (found == COLLECTIVE_COUNT)
        return error_set(error,
                         "rule %u of the tuning table names the collective '%s', which is unknown; "
                         "use one such as allreduce or reduce_scatter",
                         number, collective);
    if (collective_family(found) != found)
        return error_set(
            error,
            "rule %u of the tuning table is for %s, which follows the rules for %s; remove it",
            number, collective, collective_name(collective_family(found)));
    if (!algorithm_find(found, algorithm))
        return error_set(error,
                         "rule %u of the tuning table names the algorithm '%s' for '%s', which is "
                         "unknown; write the table anew with `gcoll tune`",
                         number, algorithm, collective);
    return 0;
}
