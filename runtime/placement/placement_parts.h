/* The stages of placement_compute(), private to this folder. A result of -1 means out of memory.
 *
 * The step's CPUs are cut into slots, the units that tasks receive, and the slots are grouped into
 * domains by NUMA node and package. Each task ranks the domains, and slots are given out by those
 * preferences. */
#pragma once

#include "placement/placement.h"
#include "util/bits.h"

enum proximity {
    PROXIMITY_NUMA,
    PROXIMITY_PACKAGE,
    PROXIMITY_ANYWHERE,
};

/* How near a part of the machine is to the nearest of these CPUs. The root is near to none. */
enum proximity proximity_of(hwloc_obj_t home, hwloc_const_cpuset_t cpus);

/* Those of `gpus` that are nearest to the CPUs. */
uint64_t gpus_nearest(const struct machine *machine, uint64_t gpus, hwloc_const_cpuset_t cpus);

/* Sets each task's GPUs. With `cpus_fixed`, the tasks have their CPUs and the GPUs suit them. */
int placement_share_gpus(const struct machine *machine, const struct placement_request *request,
                         bool cpus_fixed, struct placement *placement);

/* A run of slots in one NUMA node and one package. */
struct domain {
    hwloc_obj_t home;
    hwloc_cpuset_t cpus;
    int first_slot;
    int slot_count;
};

/*
 * The step's CPUs cut into at least as many slots as there are tasks, in the machine's order:
 * cores if they suffice, else parts of cores, else hardware threads listed several times.
 */
struct slots {
    hwloc_cpuset_t *cpus;
    struct domain *domains;
    int count;
    int domain_count;
};

/* `step_cpus` is not empty and lies within the machine. */
int slots_create(struct slots *slots, const struct machine *machine, hwloc_const_cpuset_t step_cpus,
                 int task_count);
void slots_destroy(struct slots *slots);

/* How much a task wants a domain, the most first. */
enum preference {
    PREFER_GPU_HOME, /* its own part of what is local to its GPUs */
    PREFER_GPU_LOCAL,
    PREFER_HOME, /* its own part of the node, for a task without GPUs */
    PREFER_PACKAGE,
    PREFER_ANY,
};

/* Fills preferences[task * domain_count + domain]. The tasks have their GPUs. */
void placement_rank_domains(const struct machine *machine, const struct slots *slots,
                            const struct placement *placement, uint8_t *preferences);

/* Sets each task's CPUs. With `balance`, tasks also get slots that are not their nearest. */
int placement_share_slots(const struct machine *machine, const struct slots *slots, bool balance,
                          struct placement *placement);
