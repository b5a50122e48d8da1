/* The step plan: all that is derived from a step's node infos, namely the node map, the rails, the
 * transport, and last the step table that the ranks read. Planning has two halves, because the
 * agents probe the candidate rails in between. */
#pragma once

#include "config/settings.h"
#include "config/tuning_file.h"
#include "plan/transport.h"

struct step_plan {
    struct node_map node_map;
    struct rails ip, fabric;
    struct transport_choice transport;
    struct step_table *table;
};

/* Does everything that needs no probing. `nodeinfos` must outlive the step plan. */
int step_plan_begin(struct step_plan *step_plan, const void *nodeinfos, size_t size,
                    const struct settings *settings, struct error *error);

/* Call after probing, once `ip.silent` is known. A mesh that does not fit the step is noted in the
 * table, and is not a failure. */
int step_plan_finish(struct step_plan *step_plan, const struct settings *settings,
                     struct tuning tuning, uint64_t id, struct error *error);

/* Accepts a zeroed step plan, and one that failed. Leaves it zeroed. */
void step_plan_destroy(struct step_plan *step_plan);

/* The warnings that the user should see even without a report, one on each line. */
void step_plan_warnings(const struct step_plan *step_plan, const struct settings *settings,
                        struct error *lines);
