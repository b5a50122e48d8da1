/* Parses a Slurm hostlist, and visits each name in it. */
#include "util/node_list.h"

#include <stdio.h>
#include <string.h>

#include "util/bounds.h"
#include "util/text.h"

struct walk {
    void (*visit)(const char *name, void *context);
    void *context;
    long left;
};

/* Numbers are as wide as the first of their range. */
static bool ranges_walk(struct walk *walk, struct word stem, struct word ranges)
{
    struct word last_text, first_text;
    char name[NODE_NAME_BYTES];
    long first, last;

    while (word_split(&ranges, ',', &last_text)) {
        word_split(&last_text, '-', &first_text);
        if (first_text.length >= NODE_NAME_BYTES || !word_to_number(first_text, 1L << 60, &first) ||
            !word_to_number(last_text.start ? last_text : first_text, 1L << 60, &last) ||
            last < first || (walk->left -= last - first + 1) < 0)
            return false;
        for (long number = first; number <= last; number++) {
            snprintf(name, sizeof(name), "%.*s%0*ld", stem.length, stem.start, first_text.length,
                     number);
            walk->visit(name, walk->context);
        }
    }
    return true;
}

bool node_list_each(const char *list, void (*visit)(const char *name, void *context), void *context)
{
    struct walk walk = { visit, context, MAX_NODES };
    char name[NODE_NAME_BYTES];

    for (const char *at = list; *at; at += *at == ',') {
        struct word stem = { at, (int)strcspn(at, "[,") };
        const char *open = at + stem.length, *close = *open == '[' ? strchr(open, ']') : NULL;

        if (stem.length >= NODE_NAME_BYTES || (*open == '[' && !close))
            return false;
        at = close ? close + 1 : open;
        if (*at && *at != ',')
            return false;
        if (close && !ranges_walk(&walk, stem, (struct word){ open + 1, (int)(close - open - 1) }))
            return false;
        if (close)
            continue;
        if (--walk.left < 0)
            return false;
        snprintf(name, sizeof(name), "%.*s", stem.length, stem.start);
        visit(name, context);
    }
    return true;
}
