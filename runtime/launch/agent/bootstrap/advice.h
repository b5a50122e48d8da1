/* Warnings about mistakes in a job script that this node can see. Each check adds a line to
 * `warnings` if it finds its mistake. */
#pragma once

#include "util/error.h"

/* Warns if the job's --cpus-per-task would give this step more CPUs than it has here. */
void advise_on_cpus(int step_cpu_count, struct error *warnings);

/* Warns if an inherited variable that gcoll keeps contradicts the step. Needs the placement. */
void advise_on_variables(struct error *warnings);
