/* What the node infos alone tell `gcoll check`: which rails to measure, and which ports are missing
 * from them. Pure functions. */
#pragma once

#include "plan/step_plan.h"

/* The IP rails to measure, one for each physical link: those that the launch has `chosen` on any
 * node, and then those that it left out as slow or dead. */
uint64_t inventory_rails(const struct rails *rails, uint64_t chosen);

/* The name that the rail's port has on most nodes. */
const char *rail_name(const struct rails *rails, int rail);

typedef void absence_f(void *context, int node, const char *interface, const char *text);

/* Visits each port that a node should have on a rail, to judge by the other nodes, and has not.
 * `filter` is the text of --gcoll-rails. */
void inventory_absences(const struct step_plan *plan, uint64_t ip_rails, const char *filter,
                        absence_f *visit, void *context);
