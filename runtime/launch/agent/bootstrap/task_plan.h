/* The end of a launch that has succeeded: each task gets its plan, and goes on to its program. */
#pragma once

#include "launch/agent/bootstrap/own_node.h"
#include "plan/report.h"

/* Also seals the step table, and frees the node's topology and placement. */
int tasks_start(struct step *step, struct own_node *own, const struct phase_time *phases,
                int phase_count, struct error *error);
