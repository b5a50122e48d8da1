/* Lengths of time, as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_DURATION_SECONDS = 2000000 /* its milliseconds fit an int */
};

/* Takes seconds, as in 2.5; numbers with units, as in 5m or "1 h 30 min"; and the forms of Slurm's
 * --time that have a colon or a hyphen. False for anything else, and for parts of a millisecond. */
bool duration_parse(const char *text, uint32_t *milliseconds);
