/* The report of a step plan, for --gcoll-report and `gcoll plan`. The report is built as JSON, and
 * the printed table is drawn from the JSON, so the two always say the same. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "plan/step_plan.h"

struct phase_time {
    const char *name;
    double ms;
};

/* NULL if memory runs out. */
json_t *report_build(const struct step_plan *step_plan, const struct settings *settings,
                     const struct phase_time *phases, int phase_count);

void report_print_table(const json_t *report, FILE *stream);

/* Appends an array of node names as "n[1-4,7],login", cut after a few ranges. */
void names_fold(const json_t *names, struct error *text);

/* Prints an array of ranks as "rank 3" or "8 ranks (0-7)". */
void ranks_print_counted(const json_t *ranks, FILE *stream);
