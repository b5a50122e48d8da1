/* Finds the ports that a step would use, if they worked at its launch. A pure function of the step
 * plan. */
#pragma once

#include "plan/step_plan.h"

typedef void dead_port_visitor(void *context, const char *node, const char *port,
                               enum port_state state);

/* After the rails have been chosen. Visits the ports that are down, silent, cut off from a part of
 * their subnet, or lossy, node by node. */
void dead_ports_visit(const struct step_plan *plan, dead_port_visitor *visit, void *context);

/* Adds one line on all of them, if there is any. Lossy ports have a warning of their own. */
void dead_ports_warn(const struct step_plan *plan, struct error *lines);
