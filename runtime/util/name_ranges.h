/* Abbreviates JSON arrays of node names and of ranks into ranges, for reports. */
#pragma once

#include <jansson.h>

#include "util/error.h"

/* Appends an array of node names as "n[1-4,7],login", cut after a few ranges. */
void names_fold(const json_t *names, struct error *text);

/* Appends an array of ranks as "0-7" or "0,4,...,28", likewise. */
void ranks_fold(const json_t *ranks, struct error *text);
