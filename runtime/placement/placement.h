/* Placement: decides which of a node's CPUs, memory and GPUs each task of a step gets. This is only
 * the computation; nothing is bound here. Each worker of a task counts as a task. */
#pragma once

#include <stdint.h>

#include "config/settings.h"
#include "topo/machine.h"
#include "util/locality.h"

struct task_request {
    hwloc_const_cpuset_t cpus; /* its starting mask; NULL stands for the step's CPUs */
    uint64_t visible_gpus;     /* a bit per index into machine->gpus */
};

struct placement_request {
    hwloc_const_cpuset_t step_cpus;
    enum bind_mode mode;
    int task_count;                   /* at least 1 */
    const struct task_request *tasks; /* by local rank */
};

struct task_placement {
    hwloc_cpuset_t cpus;  /* empty only if the machine describes no CPUs */
    hwloc_nodeset_t numa; /* the memory to prefer; empty if the cgroup allows none nearby */
    uint64_t gpus;        /* a subset of visible_gpus; empty only if the task sees no GPU */
    int main_gpu;         /* the first of its GPUs that is nearest to its CPUs, or -1 */
};

struct placement {
    struct task_placement *tasks;
    int task_count;
};

int placement_compute(const struct machine *machine, const struct placement_request *request,
                      struct placement *placement, struct error *error);

/* Accepts a zeroed placement, and one whose computation failed. */
void placement_destroy(struct placement *placement);

struct locality placement_locality(const struct machine *machine,
                                   const struct task_placement *task);

/* The distance from a task to the NIC at `pci`, for nic_share(); smaller is nearer. Nearest is
 * behind a PCI switch with one of the task's GPUs (the deeper the nearer), then on its NUMA node,
 * then in its package, then anywhere. An empty or unknown address is "anywhere". The nearest NICs
 * of each of a task's GPUs count as equally near. */
uint8_t placement_nic_distance(const struct machine *machine, const struct task_placement *task,
                               const char *pci);
