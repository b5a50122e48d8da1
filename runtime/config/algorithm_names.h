/* The names of algorithms, as settings and tuning tables give them. */
#pragma once

#include <stdint.h>

#include "util/error.h"

struct algorithm_name {
    const char *collective, *name;
};

/* Ends with NULLs. */
extern const struct algorithm_name algorithm_names[];

/* A list of NAME, for every collective that has it, or COLLECTIVE:NAME. Gives a set of indexes into
 * `algorithm_names`, with at most one for a collective. `origin` is for the error. */
int override_parse(const char *origin, const char *text, uint64_t *forced, struct error *error);

/* `number` counts a table's rules from 1. */
int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error);
