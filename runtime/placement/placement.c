/* Runs the stages of placement in order: GPUs are shared out first, CPUs follow the GPUs, and
 * memory follows the CPUs. */
#include "placement/placement.h"

#include <stdlib.h>

#include "placement/placement_parts.h"

enum {
    CPU_LIST_BYTES = 400
};

static int request_check(const struct machine *machine, const struct placement_request *request,
                         struct error *error)
{
    hwloc_const_cpuset_t existing = hwloc_topology_get_topology_cpuset(machine->topology);

    if (!hwloc_bitmap_isincluded(request->step_cpus, existing) ||
        hwloc_bitmap_iszero(request->step_cpus) != hwloc_bitmap_iszero(existing)) {
        char asked[CPU_LIST_BYTES], have[CPU_LIST_BYTES];

        hwloc_bitmap_list_snprintf(asked, sizeof(asked), request->step_cpus);
        hwloc_bitmap_list_snprintf(have, sizeof(have), existing);
        return error_set(error, "cannot place tasks on CPUs '%s'; this machine has CPUs %s", asked,
                         have);
    }
    return 0;
}

/* With `cpus_fixed`, tasks start out with their final CPUs, and otherwise with none. */
static int tasks_create(struct placement *placement, const struct placement_request *request,
                        bool cpus_fixed)
{
    placement->tasks = calloc(request->task_count, sizeof(*placement->tasks));
    if (!placement->tasks)
        return -1;
    placement->task_count = request->task_count;
    for (int i = 0; i < request->task_count; i++) {
        struct task_placement *task = &placement->tasks[i];
        hwloc_const_cpuset_t started = request->tasks[i].cpus;

        task->cpus = cpus_fixed ? hwloc_bitmap_dup(started ? started : request->step_cpus)
                                : hwloc_bitmap_alloc();
        task->numa = hwloc_bitmap_alloc();
        if (!task->cpus || !task->numa)
            return -1;
    }
    return 0;
}

static int share_cpus(const struct machine *machine, const struct placement_request *request,
                      struct placement *placement)
{
    struct slots slots;

    if (request->task_count == 1 || hwloc_bitmap_iszero(request->step_cpus))
        return hwloc_bitmap_copy(placement->tasks[0].cpus, request->step_cpus);
    int rc = slots_create(&slots, machine, request->step_cpus, request->task_count);
    if (rc == 0)
        rc = placement_share_slots(machine, &slots, request->mode == BIND_AUTO, placement);
    slots_destroy(&slots);
    return rc;
}

/* GPU, high-bandwidth and expansion memory come as further NUMA nodes over the same CPUs. */
static bool is_main_memory(hwloc_topology_t topology, hwloc_obj_t node)
{
    hwloc_obj_t other = NULL;

    while ((other = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, other))) {
        if (hwloc_bitmap_iszero(other->cpuset) ||
            !hwloc_bitmap_isincluded(other->cpuset, node->cpuset))
            continue;
        if (!hwloc_bitmap_isequal(other->cpuset, node->cpuset) || other->os_index < node->os_index)
            return false;
    }
    return true;
}

static int follow_with_memory(hwloc_topology_t topology, const struct placement_request *request,
                              struct placement *placement)
{
    hwloc_const_nodeset_t allowed = hwloc_topology_get_allowed_nodeset(topology);
    hwloc_obj_t node = NULL;
    int rc = 0;

    while ((node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node))) {
        if (!is_main_memory(topology, node))
            continue;
        for (int i = 0; i < placement->task_count; i++) {
            struct task_placement *task = &placement->tasks[i];

            if (!hwloc_bitmap_intersects(task->cpus, node->cpuset))
                continue;
            if (hwloc_bitmap_isset(allowed, node->os_index))
                rc |= hwloc_bitmap_set(task->numa, node->os_index);
            if (request->mode == BIND_NUMA) {
                rc |= hwloc_bitmap_or(task->cpus, task->cpus, node->cpuset);
                rc |= hwloc_bitmap_and(task->cpus, task->cpus, request->step_cpus);
            }
        }
    }
    return rc;
}

int placement_compute(const struct machine *machine, const struct placement_request *request,
                      struct placement *placement, struct error *error)
{
    bool cpus_fixed = request->mode == BIND_NONE;

    *placement = (struct placement){ 0 };
    if (request_check(machine, request, error) < 0)
        return -1;
    if (tasks_create(placement, request, cpus_fixed) < 0 ||
        placement_share_gpus(machine, request, cpus_fixed, placement) < 0 ||
        (!cpus_fixed && share_cpus(machine, request, placement) < 0) ||
        follow_with_memory(machine->topology, request, placement) < 0) {
        placement_destroy(placement);
        return error_set(error, "out of memory while placing %d tasks", request->task_count);
    }
    for (int i = 0; i < placement->task_count; i++) {
        struct task_placement *task = &placement->tasks[i];
        uint64_t nearest = gpus_nearest(machine, task->gpus, task->cpus);

        task->main_gpu = nearest ? bits_first(nearest) : -1;
    }
    return 0;
}

static uint16_t number_of(hwloc_topology_t topology, hwloc_obj_type_t type,
                          hwloc_const_cpuset_t cpus)
{
    hwloc_obj_t each = NULL;

    while (!hwloc_bitmap_iszero(cpus) && (each = hwloc_get_next_obj_by_type(topology, type, each)))
        if (hwloc_bitmap_isincluded(cpus, each->cpuset))
            return (uint16_t)(each->logical_index + 1);
    return 0;
}

struct locality placement_locality(const struct machine *machine, const struct task_placement *task)
{
    return (struct locality){ number_of(machine->topology, HWLOC_OBJ_PACKAGE, task->cpus),
                              number_of(machine->topology, HWLOC_OBJ_NUMANODE, task->cpus),
                              number_of(machine->topology, HWLOC_OBJ_L3CACHE, task->cpus) };
}

void placement_destroy(struct placement *placement)
{
    for (int i = 0; i < placement->task_count; i++) {
        hwloc_bitmap_free(placement->tasks[i].cpus);
        hwloc_bitmap_free(placement->tasks[i].numa);
    }
    free(placement->tasks);
    *placement = (struct placement){ 0 };
}
