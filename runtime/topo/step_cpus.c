/* Finds a step's CPUs: from a list of CPUs, or from Slurm's list of allocated cores.
 *
 * Slurm numbers cores in hwloc's logical order, disallowed ones included. But its "core" is what
 * slurm.conf says: a node declared with one thread per core on SMT hardware has its hardware
 * threads numbered instead. Both readings are tried against what else is known, since the wrong one
 * would put tasks on another job's CPUs. */
#include "topo/step_cpus.h"

#include "util/ranges.h"

enum {
    HIGHEST_CPU = 1 << 20, /* bounds the memory that a bitmap can take */
    QUOTED_BYTES = 300,
};

bool cpu_list_parse(const char *list, hwloc_bitmap_t numbers)
{
    struct word rest = word_of(list), item;
    struct range range;

    hwloc_bitmap_zero(numbers);
    while (word_split(&rest, ',', &item))
        if (!range_parse(item, HIGHEST_CPU, &range) || range.stride ||
            hwloc_bitmap_set_range(numbers, range.first, (int)range.last) < 0)
            return false;
    return true;
}

int machine_parse_cpus(const struct machine *machine, const char *list, hwloc_cpuset_t cpus,
                       struct error *error)
{
    hwloc_const_cpuset_t existing = hwloc_topology_get_topology_cpuset(machine->topology);
    char have[QUOTED_BYTES], lack[QUOTED_BYTES];

    hwloc_bitmap_list_snprintf(have, sizeof(have), existing);
    if (!cpu_list_parse(list, cpus))
        return error_set(error, "'%.*s' is not a CPU list such as 0-3,8; this machine has CPUs %s",
                         QUOTED_BYTES, list, have);
    if (hwloc_bitmap_isincluded(cpus, existing))
        return 0;
    hwloc_bitmap_andnot(cpus, cpus, existing);
    hwloc_bitmap_list_snprintf(lack, sizeof(lack), cpus);
    return error_set(error, "the CPU list '%.*s' names %s, but this machine has only CPUs %s",
                     QUOTED_BYTES, list, lack, have);
}

/* An empty set is a reading that is ruled out. */
struct readings {
    hwloc_bitmap_t numbers;
    hwloc_cpuset_t as_cores;
    hwloc_cpuset_t as_threads;
};

static void numbers_to_cpus(hwloc_topology_t topology, hwloc_const_bitmap_t numbers,
                            hwloc_obj_type_t type, hwloc_cpuset_t cpus)
{
    for (int n = hwloc_bitmap_first(numbers); n >= 0; n = hwloc_bitmap_next(numbers, n)) {
        hwloc_obj_t object = hwloc_get_obj_by_type(topology, type, n);

        if (!object) {
            hwloc_bitmap_zero(cpus);
            return;
        }
        hwloc_bitmap_or(cpus, cpus, object->cpuset);
    }
}

static void readings_fill(struct readings *readings, hwloc_topology_t topology,
                          const struct step_cpu_facts *facts)
{
    if (!facts->alloc_cores || !cpu_list_parse(facts->alloc_cores, readings->numbers))
        return;
    numbers_to_cpus(topology, readings->numbers, HWLOC_OBJ_CORE, readings->as_cores);
    numbers_to_cpus(topology, readings->numbers, HWLOC_OBJ_PU, readings->as_threads);

    /* Slurm counts one CPU per core also under CPUs=<cores>, so a low count proves nothing. */
    if (facts->cpu_count > hwloc_bitmap_weight(readings->as_threads))
        hwloc_bitmap_zero(readings->as_threads);
    if (facts->cpu_count > hwloc_bitmap_weight(readings->as_cores))
        hwloc_bitmap_zero(readings->as_cores);
    hwloc_bitmap_and(readings->as_cores, readings->as_cores, facts->allowed);
    hwloc_bitmap_and(readings->as_threads, readings->as_threads, facts->allowed);
}

/* The CPUs that are the step's under every reading that fits `started`, or NULL. */
static hwloc_const_cpuset_t readings_settle(struct readings *readings, hwloc_const_cpuset_t started,
                                            bool cgroup_confines)
{
    hwloc_cpuset_t cores = readings->as_cores, threads = readings->as_threads;
    bool cores_fit = hwloc_bitmap_isincluded(started, cores);
    bool threads_fit = hwloc_bitmap_isincluded(started, threads);

    if (cores_fit && threads_fit && !cgroup_confines)
        hwloc_bitmap_and(cores, cores, threads);
    if (cores_fit)
        return cores;
    if (threads_fit)
        return threads;

    /* Slurm did not bind the tasks. Narrow their masks only if there is a single reading. */
    if (hwloc_bitmap_iszero(cores))
        cores = threads;
    else if (!hwloc_bitmap_iszero(threads) && !hwloc_bitmap_isequal(cores, threads))
        return NULL;
    return !hwloc_bitmap_iszero(cores) && hwloc_bitmap_isincluded(cores, started) ? cores : NULL;
}

static void drop_spare_threads(hwloc_topology_t topology, int threads_per_core, hwloc_cpuset_t cpus)
{
    hwloc_obj_t core = NULL;

    while ((core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core))) {
        int kept = 0;

        for (int cpu = hwloc_bitmap_first(core->cpuset); cpu >= 0;
             cpu = hwloc_bitmap_next(core->cpuset, cpu))
            if (hwloc_bitmap_isset(cpus, cpu) && ++kept > threads_per_core)
                hwloc_bitmap_clr(cpus, cpu);
    }
}

static int cpus_choose(hwloc_topology_t topology, const struct step_cpu_facts *facts,
                       struct readings *readings, hwloc_cpuset_t cpus, struct error *error)
{
    hwloc_const_cpuset_t all = hwloc_topology_get_topology_cpuset(topology);

    hwloc_bitmap_and(cpus, facts->started, facts->allowed);
    if (hwloc_bitmap_iszero(cpus))
        return error_set(error, "no task started on a CPU that the step's cgroup allows; "
                                "launch with --gcoll-bind=none");
    readings_fill(readings, topology, facts);

    bool cgroup_confines = hwloc_bitmap_isequal(readings->as_cores, facts->allowed) &&
                           !hwloc_bitmap_isincluded(all, facts->allowed);
    hwloc_const_cpuset_t allocated = readings_settle(readings, cpus, cgroup_confines);
    if (allocated)
        hwloc_bitmap_copy(cpus, allocated);
    if (facts->threads_per_core > 0)
        drop_spare_threads(topology, facts->threads_per_core, cpus);
    return 0;
}

int step_cpus_compute(const struct machine *machine, const struct step_cpu_facts *facts,
                      hwloc_cpuset_t cpus, struct error *error)
{
    struct readings readings = { hwloc_bitmap_alloc(), hwloc_bitmap_alloc(), hwloc_bitmap_alloc() };
    int rc = readings.numbers && readings.as_cores && readings.as_threads
                 ? cpus_choose(machine->topology, facts, &readings, cpus, error)
                 : error_set(error, "out of memory while finding the step's CPUs");

    hwloc_bitmap_free(readings.numbers);
    hwloc_bitmap_free(readings.as_cores);
    hwloc_bitmap_free(readings.as_threads);
    return rc;
}
