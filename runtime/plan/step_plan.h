/* What a step's node infos add up to: the node map, its rails, and then the step table. */
#pragma once

#include "config/settings.h"
#include "plan/transport.h"
#include "proto/table.h"

struct step_plan {
    struct node_map node_map;
    struct rails ip, fabric;
    struct transport_choice transport;
    struct step_table *table;
};

struct tuning {
    struct tuning_rule *rules;
    uint32_t count;
};

/* Everything that needs no probing. `node infos` must outlive the step plan. */
int step_plan_begin(struct step_plan *step_plan, const void *nodeinfos, size_t size,
                    const struct settings *settings, struct error *error);

/* Once `ip.silent` is known. A mesh that does not fit is noted in the table, and no failure. */
int step_plan_finish(struct step_plan *step_plan, const struct settings *settings,
                     struct tuning tuning, uint64_t id, struct error *error);

/* Accepts a zeroed step plan, and one that failed. */
void step_plan_destroy(struct step_plan *step_plan);

/* What the user should hear even without a report, a line each. */
void step_plan_warnings(const struct step_plan *step_plan, const struct settings *settings,
                        struct error *lines);
