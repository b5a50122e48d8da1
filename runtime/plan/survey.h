/* What a step's cards add up to: the roster, its rails, and then the step table. */
#pragma once

#include "config/settings.h"
#include "plan/transport.h"
#include "proto/table.h"

struct survey {
    struct roster roster;
    struct rails ip, fabric;
    struct transport_choice transport;
    struct step_table *table;
};

struct tuning {
    struct tuning_rule *rules;
    uint32_t count;
};

/* Everything that needs no probing. `cards` must outlive the survey. */
int survey_begin(struct survey *survey, const void *cards, size_t size,
                 const struct settings *settings, struct error *error);

/* Once `ip.silent` is known. A mesh that does not fit is noted in the table, and no failure. */
int survey_finish(struct survey *survey, const struct settings *settings, struct tuning tuning,
                  uint64_t id, struct error *error);

/* Accepts a zeroed survey, and one that failed. */
void survey_destroy(struct survey *survey);

/* What the user should hear even without a report, a line each. */
void survey_warnings(const struct survey *survey, const struct settings *settings,
                     struct error *lines);
