/* Cuts the step's CPUs into slots (cores, or parts of cores), at least one for each task, so that
 * later stages need not know whether there are enough cores. */
#include <stdlib.h>

#include "placement/placement_parts.h"

struct core {
    hwloc_obj_t home;
    hwloc_cpuset_t cpus; /* only the step's */
};

struct cores {
    struct core *list;
    int count;
};

/* The size of `count` parts from `first` on, when `total` is cut evenly into `parts`. */
static int even_parts(int total, int parts, int first, int count)
{
    return (int)((int64_t)total * (first + count) / parts - (int64_t)total * first / parts);
}

static hwloc_obj_t home_of(hwloc_obj_t object)
{
    while (object->parent && object->memory_arity == 0 && object->type != HWLOC_OBJ_PACKAGE)
        object = object->parent;
    return object;
}

static hwloc_cpuset_t cores_add(struct cores *cores, hwloc_obj_t object)
{
    cores->list[cores->count] = (struct core){ home_of(object), hwloc_bitmap_alloc() };
    return cores->list[cores->count++].cpus;
}

/* Moves the CPUs below `object` from `left` to the list. A CPU that is in no core counts as one. */
static int cores_collect(struct cores *cores, hwloc_obj_t object, hwloc_cpuset_t left)
{
    hwloc_cpuset_t cpus;

    if (!hwloc_bitmap_intersects(object->cpuset, left))
        return 0;
    if (object->type == HWLOC_OBJ_CORE) {
        if (!(cpus = cores_add(cores, object)) || hwloc_bitmap_and(cpus, object->cpuset, left) < 0)
            return -1;
        return hwloc_bitmap_andnot(left, left, cpus);
    }
    for (hwloc_obj_t child = object->first_child; child; child = child->next_sibling)
        if (cores_collect(cores, child, left) < 0)
            return -1;
    for (int cpu = hwloc_bitmap_first(left); cpu >= 0; cpu = hwloc_bitmap_next(left, cpu)) {
        if (!hwloc_bitmap_isset(object->cpuset, cpu))
            continue;
        if (!(cpus = cores_add(cores, object)) || hwloc_bitmap_set(cpus, cpu) < 0)
            return -1;
        hwloc_bitmap_clr(left, cpu);
    }
    return 0;
}

static int cpu_at(hwloc_const_cpuset_t cpus, int position)
{
    int cpu = hwloc_bitmap_first(cpus);

    for (; position > 0; position--)
        cpu = hwloc_bitmap_next(cpus, cpu);
    return cpu;
}

static int slots_add_core(struct slots *slots, const struct core *core, int pieces)
{
    int threads = hwloc_bitmap_weight(core->cpus);

    if (slots->domain_count == 0 || slots->domains[slots->domain_count - 1].home != core->home)
        slots->domains[slots->domain_count++] =
            (struct domain){ core->home, hwloc_bitmap_alloc(), slots->count, 0 };
    struct domain *domain = &slots->domains[slots->domain_count - 1];
    if (!domain->cpus || hwloc_bitmap_or(domain->cpus, domain->cpus, core->cpus) < 0)
        return -1;
    domain->slot_count += pieces;

    for (int piece = 0; piece < pieces; piece++) {
        hwloc_cpuset_t cpus = slots->cpus[slots->count++] = hwloc_bitmap_alloc();
        int thread = even_parts(threads, pieces, 0, piece);

        do {
            if (!cpus || hwloc_bitmap_set(cpus, cpu_at(core->cpus, thread)) < 0)
                return -1;
        } while (++thread < even_parts(threads, pieces, 0, piece + 1));
    }
    return 0;
}

static int slots_cut(struct slots *slots, const struct cores *cores, int cpu_count, int task_count)
{
    int threads_before = 0;

    for (int i = 0; i < cores->count; i++) {
        int threads = hwloc_bitmap_weight(cores->list[i].cpus), pieces = 1;

        if (task_count > cpu_count)
            pieces = even_parts(task_count, cpu_count, threads_before, threads);
        else if (task_count > cores->count)
            pieces += even_parts(task_count - cores->count, cpu_count - cores->count,
                                 threads_before - i, threads - 1);
        if (slots_add_core(slots, &cores->list[i], pieces) < 0)
            return -1;
        threads_before += threads;
    }
    return 0;
}

int slots_create(struct slots *slots, const struct machine *machine, hwloc_const_cpuset_t step_cpus,
                 int task_count)
{
    int cpu_count = hwloc_bitmap_weight(step_cpus), rc = -1;
    struct cores cores = { calloc(cpu_count, sizeof(*cores.list)), 0 };
    hwloc_cpuset_t left = hwloc_bitmap_dup(step_cpus);

    *slots = (struct slots){
        .cpus = calloc(cpu_count + task_count, sizeof(*slots->cpus)),
        .domains = calloc(cpu_count, sizeof(*slots->domains)),
    };
    if (cores.list && left && slots->cpus && slots->domains &&
        cores_collect(&cores, hwloc_get_root_obj(machine->topology), left) == 0)
        rc = slots_cut(slots, &cores, cpu_count, task_count);
    for (int i = 0; i < cores.count; i++)
        hwloc_bitmap_free(cores.list[i].cpus);
    free(cores.list);
    hwloc_bitmap_free(left);
    return rc;
}

void slots_destroy(struct slots *slots)
{
    for (int i = 0; i < slots->count; i++)
        hwloc_bitmap_free(slots->cpus[i]);
    for (int i = 0; i < slots->domain_count; i++)
        hwloc_bitmap_free(slots->domains[i].cpus);
    free(slots->cpus);
    free(slots->domains);
}
