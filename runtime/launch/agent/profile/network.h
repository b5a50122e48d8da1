/* What the step's network has been through: the traffic of each rail, and the faults. Both go into
 * the profile, and in short into the step's line in slurmd's log.
 *
 * `reports` is by node, with NULL for one that has not reported. It is NULL itself on a node that
 * does not collect them, and before the step's end. */
#pragma once

#include <jansson.h>

#include "launch/agent/profile/node_report.h"

/* The sum of the stated speeds of this node's rails, or 0 if one states none. */
uint32_t network_mbps(const struct step *step);

/* An object with the profile's "rails" and "faults". */
json_t *network_describe(const struct port_states *ports, struct node_report *const *reports);

/* Appends, as in "transport=tcp rails=eth0,eth1 bytes=4096 faults=1 (port eth1 on n3 went down)".
 */
void network_sum_up(const struct port_states *ports, struct node_report *const *reports,
                    struct error *line);
