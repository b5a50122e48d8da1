/* The plan of a step, for --gcoll-report and `gcoll plan`. It is built as JSON, and the table is
 * drawn from that, so the two always say the same. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "plan/step_plan.h"

struct phase_time {
    const char *name;
    double ms;
};

/* NULL without memory. */
json_t *report_build(const struct step_plan *step_plan, const struct settings *settings,
                     const struct phase_time *phases, int phase_count);

void report_print_table(const json_t *report, FILE *stream);
