/* The step's profile: a JSON document made from the nodes' reports, and the table that shows it.
 * docs/profile.md describes the fields. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "launch/agent/profile/node_report.h"

/* Has all but the rails and the faults, which network.h adds. `reports` is by node, with NULL for
 * one that has not reported. */
json_t *summary_make(const struct step_table *table, struct node_report *const *reports,
                     double seconds, bool with_mpi);

/* The table has a bounded number of lines. */
void summary_print(const json_t *summary, FILE *file);

/* JSON's integers are signed. */
static inline json_int_t json_count(uint64_t count)
{
    return count > INT64_MAX ? INT64_MAX : (json_int_t)count;
}
