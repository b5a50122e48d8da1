/* Parses and writes lists of ranges. */
#include "util/ranges.h"

#include <stdio.h>
#include <string.h>

#include "util/bounds.h"

bool range_parse(struct word item, long max, struct range *range)
{
    struct word stride = item, last = { 0 }, first = { 0 };

    word_split(&stride, ':', &last);
    word_split(&last, '-', &first);
    *range = (struct range){ .digits = first.length };
    return word_to_number(first, max, &range->first) &&
           word_to_number(last.start ? last : first, max, &range->last) &&
           range->first <= range->last &&
           (!stride.start || (word_to_number(stride, max, &range->stride) && range->stride > 0));
}

void rank_list_write(const struct sequence *ranks, char *text, size_t bytes)
{
    size_t used = 0;
    int count = ranks->count;

    text[0] = '\0';
    for (int first = 0, last; first < count; first = last + 1) {
        int stride =
            first + 1 < count ? sequence_at(ranks, first + 1) - sequence_at(ranks, first) : 0;

        for (last = first; stride > 0 && last + 1 < count &&
                           sequence_at(ranks, last + 1) - sequence_at(ranks, last) == stride;)
            last++;
        size_t length =
            snprintf(text + used, bytes - used,
                     last == first ? "%s%d"
                     : stride == 1 ? "%s%d-%d"
                                   : "%s%d-%d:%d",
                     used ? "," : "", sequence_at(ranks, first), sequence_at(ranks, last), stride);

        if (length >= bytes - used) {
            text[used] = '\0';
            return;
        }
        used += length;
    }
}

void rank_list_each(const char *text, uint32_t limit, void (*visit)(uint32_t rank, void *context),
                    void *context)
{
    struct word rest = word_of(text), item;
    struct range range;
    uint32_t visits = 0;

    while (word_split(&rest, ',', &item) && range_parse(item, MAX_RANKS, &range))
        for (long rank = range.first; rank <= range.last && rank < limit && visits < limit;
             rank += range.stride ? range.stride : 1, visits++)
            visit((uint32_t)rank, context);
}

bool node_list_each(const char *list, void (*visit)(const char *name, void *context), void *context)
{
    char name[NODE_NAME_BYTES];
    long left = MAX_NODES;

    for (const char *at = list; *at; at += *at == ',') {
        struct word stem = { at, (int)strcspn(at, "[,") }, item;
        const char *open = at + stem.length, *close = *open == '[' ? strchr(open, ']') : NULL;
        /* A name without brackets counts as a range of one, with no digits. */
        struct word ranges =
            close ? (struct word){ open + 1, (int)(close - open - 1) } : word_of("0");
        struct range range;

        at = close ? close + 1 : open;
        if (stem.length >= NODE_NAME_BYTES || (*at && *at != ','))
            return false;
        while (word_split(&ranges, ',', &item)) {
            if (!range_parse(item, 1L << 60, &range) || range.stride ||
                range.digits >= NODE_NAME_BYTES || (left -= range.last - range.first + 1) < 0)
                return false;
            for (long number = range.first; number <= range.last; number++) {
                snprintf(name, sizeof(name), "%.*s%.*ld", stem.length, stem.start,
                         close ? range.digits : 0, number);
                visit(name, context);
            }
        }
    }
    return true;
}
