/* Writes and parses sets of ranks as runs with a stride. */
#include "util/rank_list.h"

#include <stdio.h>

#include "util/bounds.h"
#include "util/text.h"

void rank_list_write(const int *ranks, int count, char *text, size_t bytes)
{
    size_t used = 0;

    text[0] = '\0';
    if (!ranks) {
        snprintf(text, bytes, "0-%d", count - 1);
        return;
    }
    for (int first = 0, last; first < count; first = last + 1) {
        int stride = first + 1 < count ? ranks[first + 1] - ranks[first] : 0;
        char run[48];

        for (last = first;
             stride > 0 && last + 1 < count && ranks[last + 1] - ranks[last] == stride;)
            last++;
        snprintf(run, sizeof(run),
                 last == first ? "%s%d"
                 : stride == 1 ? "%s%d-%d"
                               : "%s%d-%d:%d",
                 used ? "," : "", ranks[first], ranks[last], stride);
        if (!text_copy(text + used, bytes - used, run)) {
            text[used] = '\0';
            return;
        }
        while (text[used])
            used++;
    }
}

void rank_list_each(const char *text, uint32_t limit, void (*visit)(uint32_t rank, void *context),
                    void *context)
{
    struct word rest = word_of(text), stride_text, last_text, first_text;
    uint32_t visits = 0;

    while (word_split(&rest, ',', &stride_text)) {
        long first, last, stride = 1;

        word_split(&stride_text, ':', &last_text);
        word_split(&last_text, '-', &first_text);
        if (!word_to_number(first_text, MAX_RANKS, &first) ||
            !word_to_number(last_text.start ? last_text : first_text, MAX_RANKS, &last) ||
            (stride_text.start &&
             (!word_to_number(stride_text, MAX_RANKS, &stride) || stride == 0)))
            return;
        for (long rank = first; rank <= last && rank < limit && visits < limit; rank += stride) {
            visits++;
            visit((uint32_t)rank, context);
        }
    }
}
