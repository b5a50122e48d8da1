/* Lists of ranges as text: ranks, as in "0-7,12,16-64:8" with a stride after the colon; CPUs, as in
 * "0-7,64-71"; and Slurm's lists of nodes (hostlists), as in "n[1-3,07],login". */
#pragma once

#include <stdint.h>

#include "util/sequence.h"
#include "util/text.h"

struct range {
    long first, last;
    long stride; /* 0 if the text gives none */
    int digits;  /* of `first` as it is written, with any leading zeros */
};

/* Parses one item of a list. False if it is malformed, descends, or has a number above `max`. */
bool range_parse(struct word item, long max, struct range *range);

/* Runs that do not fit are left out. */
void rank_list_write(const struct sequence *ranks, char *text, size_t bytes);

/* Visits the ranks below `limit`, at most `limit` times in all. Stops at malformed text. */
void rank_list_each(const char *text, uint32_t limit, void (*visit)(uint32_t rank, void *context),
                    void *context);

/* Calls `visit` with each name, for at most MAX_NODES. False if the list is malformed. */
bool node_list_each(const char *list, void (*visit)(const char *name, void *context),
                    void *context);
