/* Writes the step's trace in the Trace Event Format, the JSON that Perfetto opens: a process for
 * each node, a thread for each rank, and a slice for each run of a call. Slices of one thread must
 * nest, so a rank whose calls overlap gets more threads. */
#pragma once

#include <stdio.h>

#include "launch/agent/profile/node_report.h"

/* How many of its latest runs each rank keeps, which bounds the trace. */
uint32_t trace_run_room(uint32_t rank_count);

/* `reports` is by node, with NULL for one that has not reported. A failure shows in the stream. */
void trace_write(const struct step_table *table, struct node_report *const *reports, FILE *file);
