/* Shares one node's NICs among its tasks, by distance. A pure function that allocates nothing. */
#pragma once

#include <stdint.h>

/*
 * `distance[task * nics + nic]` is smaller for nearer; `chosen[task]` gets a bit per NIC.
 * Every task gets at least one of its nearest NICs, tasks with the same nearest NICs load them
 * evenly, and a NIC that is no task's nearest goes to the tasks that are nearest to it.
 * There are at most MAX_LOCAL_TASKS tasks and MAX_RAILS NICs.
 */
void nic_share(int tasks, int nics, const uint8_t *distance, uint64_t *chosen);
