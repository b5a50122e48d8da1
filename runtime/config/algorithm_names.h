/* The names of the collective algorithms, as the `algorithm` setting and tuning tables spell
 * them. */
#pragma once

#include <stdint.h>

#include "util/error.h"

struct algorithm_name {
    const char *collective, *name;
};

/* Ends with NULLs. */
extern const struct algorithm_name algorithm_names[];

/* Parses an algorithm override: a list of NAME, for every collective that has it, or
 * COLLECTIVE:NAME. `forced` gets a set of indexes into `algorithm_names`, with at most one for a
 * collective. `origin` names the setting in the error. */
int override_parse(const char *origin, const char *text, uint64_t *forced, struct error *error);

/* Checks the names in one rule of a tuning table. `number` counts the rules from 1. */
int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error);
