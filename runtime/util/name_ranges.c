/* Folds consecutive node names and ranks into ranges. */
#include "util/name_ranges.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_RANGES = 6,
    MAX_DIGITS = 9
};

struct numbered {
    const char *name;
    int stem;    /* the length before its number */
    long number; /* -1 if it has none */
};

static struct numbered name_at(const json_t *names, size_t index)
{
    const char *name = json_string_value(json_array_get(names, index));
    int length = name ? (int)strlen(name) : 0, stem = length;

    while (stem > 0 && length - stem < MAX_DIGITS && isdigit((unsigned char)name[stem - 1]))
        stem--;
    return (struct numbered){ name, stem, stem < length ? strtol(name + stem, NULL, 10) : -1 };
}

static bool stems_match(struct numbered a, struct numbered b)
{
    return a.number >= 0 && b.number >= 0 && a.stem == b.stem && !strncmp(a.name, b.name, a.stem);
}

void names_fold(const json_t *names, struct error *text)
{
    size_t count = json_array_size(names), at = 0;
    bool bracket_open = false;

    for (int ranges = 0; at < count && ranges < MAX_RANGES; ranges++) {
        struct numbered first = name_at(names, at), last = first, next;

        while (stems_match(last, next = name_at(names, ++at)) && next.number == last.number + 1)
            last = next;
        bool goes_on = stems_match(last, next) && ranges + 1 < MAX_RANGES;
        bool opens = !bracket_open && (goes_on || last.name != first.name);

        error_append(text, "%s%.*s%s%s", ranges ? "," : "", bracket_open ? 0 : first.stem,
                     first.name, opens ? "[" : "", first.name + first.stem);
        if (last.name != first.name)
            error_append(text, "-%s", last.name + last.stem);
        if ((bracket_open || opens) && !goes_on)
            error_append(text, "]");
        bracket_open = goes_on;
    }
    if (at < count)
        error_append(text, " and %zu more", count - at);
}

static long rank_at(const json_t *ranks, size_t index)
{
    return (long)json_integer_value(json_array_get(ranks, index));
}

void ranks_fold(const json_t *ranks, struct error *text)
{
    size_t count = json_array_size(ranks);
    bool consecutive = count > 2;

    for (size_t i = 1; i < count; i++)
        consecutive &= rank_at(ranks, i) == rank_at(ranks, i - 1) + 1;
    if (consecutive)
        error_append(text, "%ld-%ld", rank_at(ranks, 0), rank_at(ranks, count - 1));
    else if (count > 4)
        error_append(text, "%ld,%ld,...,%ld", rank_at(ranks, 0), rank_at(ranks, 1),
                     rank_at(ranks, count - 1));
    else
        for (size_t i = 0; i < count; i++)
            error_append(text, "%s%ld", i ? "," : "", rank_at(ranks, i));
}
