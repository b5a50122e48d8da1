/* The names of algorithms, as settings and tuning tables give them. */
#pragma once

#include "algo/algorithm.h"
#include "step/error.h"

struct forcing {
    const struct algorithm *by_collective[COLLECTIVE_COUNT];
};

/* A list of NAME, for every collective that has it, or COLLECTIVE:NAME. `origin` is for the error.
 */
int forcing_parse(const char *origin, const char *text, struct forcing *forcing,
                  struct error *error);

/* `number` counts a table's rules from 1. */
int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error);
