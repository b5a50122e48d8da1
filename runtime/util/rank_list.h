/* Sets of ranks as short text, such as "0-7,12,16-64:8" with a stride after the colon. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* `ranks` is NULL for 0 to count - 1. Runs that do not fit are left out. */
void rank_list_write(const int *ranks, int count, char *text, size_t bytes);

/* Visits the ranks below `limit`, at most `limit` times in all. Stops at malformed text. */
void rank_list_each(const char *text, uint32_t limit, void (*visit)(uint32_t rank, void *context),
                    void *context);
