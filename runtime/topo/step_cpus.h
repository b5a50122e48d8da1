/* Works out which of a node's CPUs belong to the step, since Slurm does not say so directly. */
#pragma once

#include <stdbool.h>

#include "topo/machine.h"

struct step_cpu_facts {
    const char *alloc_cores;      /* S_STEP_ALLOC_CORES, in Slurm's own numbering; may be NULL */
    int cpu_count;                /* S_JOB_NCPUS, which tells cores from threads; 0 if unknown */
    int threads_per_core;         /* --threads-per-core, 1 for --hint=nomultithread; 0 for all */
    hwloc_const_cpuset_t allowed; /* by the cgroup */
    hwloc_const_cpuset_t started; /* the union of the tasks' starting affinity masks */
};

/* Gives the allocated cores where their meaning is certain, and otherwise the starting masks. */
int step_cpus_compute(const struct machine *machine, const struct step_cpu_facts *facts,
                      hwloc_cpuset_t cpus, struct error *error);

/* Parses a list of numbers such as "0-7,64-71" strictly; hwloc's own parser accepts too much. False
 * if the list is empty or malformed, or has a number that no machine's CPU has. */
bool cpu_list_parse(const char *list, hwloc_bitmap_t numbers);

/* Reads a list such as "0-7, 64-71", all of whose CPUs must exist. A failure spoils `cpus`. */
int machine_parse_cpus(const struct machine *machine, const char *list, hwloc_cpuset_t cpus,
                       struct error *error);
