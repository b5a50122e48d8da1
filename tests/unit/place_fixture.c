#include "place_fixture.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "placement/nic_share.h"

enum {
    RING = 8
};

int random_below(unsigned *seed, int limit)
{
    return rand_r(seed) % limit;
}

int scratch_create(void **state)
{
    const char *parent = getenv("TMPDIR");
    char *path;

    if (asprintf(&path, "%s/gcoll-place-XXXXXX", parent ? parent : "/tmp") < 0)
        return -1;
    *state = path;
    return mkdtemp(path) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int scratch_remove(void **state)
{
    int rc = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);

    free(*state);
    return rc;
}

void scratch_write(const char *root, const char *path, const char *text)
{
    char full[PATH_MAX];

    snprintf(full, sizeof(full), "%s/%s", root, path);
    for (char *slash = full + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(full, 0700);
        *slash = '/';
    }
    FILE *file = fopen(full, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

hwloc_bitmap_t bits(const char *list)
{
    static hwloc_bitmap_t ring[RING];
    static unsigned next;
    hwloc_bitmap_t *bitmap = &ring[next++ % RING];

    if (!*bitmap)
        *bitmap = hwloc_bitmap_alloc();
    assert_int_equal(hwloc_bitmap_list_sscanf(*bitmap, list), 0);
    return *bitmap;
}

const char *listed(hwloc_const_bitmap_t bitmap)
{
    static char ring[RING][512];
    static unsigned next;
    char *text = ring[next++ % RING];

    hwloc_bitmap_list_snprintf(text, sizeof(ring[0]), bitmap);
    return text;
}

uint64_t all_gpus(const struct machine *machine)
{
    return machine->gpu_count < GPU_MAX ? (UINT64_C(1) << machine->gpu_count) - 1 : UINT64_MAX;
}

static void assert_gpus_shared_evenly(const struct placement *placement, uint64_t gpus)
{
    int tasks = placement->task_count, count = __builtin_popcountll(gpus);
    int users[GPU_MAX] = { 0 };

    for (int i = 0; i < tasks; i++) {
        const struct task_placement *task = &placement->tasks[i];

        assert_int_equal(task->gpus & ~gpus, 0);
        assert_in_range(__builtin_popcountll(task->gpus), count / tasks,
                        (count + tasks - 1) / tasks);
        assert_true(gpus ? task->main_gpu >= 0 && (task->gpus >> task->main_gpu & 1)
                         : task->main_gpu == -1);
        for (int gpu = 0; gpu < GPU_MAX; gpu++)
            users[gpu] += (int)(task->gpus >> gpu & 1);
    }
    for (int gpu = 0; count > 0 && gpu < GPU_MAX; gpu++)
        if (gpus >> gpu & 1)
            assert_in_range(users[gpu], tasks > count ? tasks / count : 1,
                            (tasks + count - 1) / count);
}

static void assert_cpus_shared_evenly(const struct placement *placement, hwloc_const_cpuset_t step)
{
    int tasks = placement->task_count, cpus = hwloc_bitmap_weight(step);

    for (int cpu = hwloc_bitmap_first(step); cpu >= 0; cpu = hwloc_bitmap_next(step, cpu)) {
        int users = 0;

        for (int i = 0; i < tasks; i++)
            users += hwloc_bitmap_isset(placement->tasks[i].cpus, cpu);
        assert_in_range(users, tasks / cpus, (tasks + cpus - 1) / cpus);
    }
}

static void assert_whole_cores_if_enough(const struct machine *machine,
                                         const struct placement *placement,
                                         hwloc_const_cpuset_t step)
{
    int cores = 0, shared_cores = 0;
    hwloc_obj_t core = NULL;

    while ((core = hwloc_get_next_obj_by_type(machine->topology, HWLOC_OBJ_CORE, core))) {
        int users = 0;

        for (int i = 0; i < placement->task_count; i++)
            users += hwloc_bitmap_intersects(placement->tasks[i].cpus, core->cpuset);
        cores += hwloc_bitmap_intersects(step, core->cpuset);
        shared_cores += users > 1;
    }
    assert_true(cores < placement->task_count || shared_cores == 0);
}

struct placement place_checked(const struct machine *machine, hwloc_const_cpuset_t step_cpus,
                               enum bind_mode mode, int task_count, uint64_t gpus)
{
    struct task_request *tasks = calloc(task_count, sizeof(*tasks));
    struct placement_request request = { step_cpus, mode, task_count, tasks };
    hwloc_cpuset_t used = hwloc_bitmap_alloc();
    struct placement placement;
    struct error error;

    for (int i = 0; i < task_count; i++)
        tasks[i].visible_gpus = gpus;
    assert_int_equal(placement_compute(machine, &request, &placement, &error), 0);
    for (int i = 0; i < task_count; i++) {
        assert_false(hwloc_bitmap_iszero(placement.tasks[i].cpus));
        assert_false(hwloc_bitmap_iszero(placement.tasks[i].numa));
        assert_true(hwloc_bitmap_isincluded(placement.tasks[i].cpus, step_cpus));
        hwloc_bitmap_or(used, used, placement.tasks[i].cpus);
    }
    if (mode == BIND_AUTO || task_count == 1)
        assert_true(hwloc_bitmap_isequal(used, step_cpus));
    if (mode == BIND_AUTO || mode == BIND_CORES) {
        assert_cpus_shared_evenly(&placement, step_cpus);
        assert_whole_cores_if_enough(machine, &placement, step_cpus);
    }
    assert_gpus_shared_evenly(&placement, gpus);
    hwloc_bitmap_free(used);
    free(tasks);
    return placement;
}

uint64_t *share_likely_rails(const struct machine *machine, const struct placement *placement)
{
    int rails[MAX_RAILS], tasks = placement->task_count;
    int count = machine_likely_rails(machine, rails, MAX_RAILS);
    uint8_t *distance = calloc(tasks, count + 1);
    uint64_t *chosen = calloc(tasks, sizeof(*chosen));

    assert_in_range(machine->nic_count, 0, MAX_RAILS);
    for (int task = 0; task < tasks; task++)
        for (int rail = 0; rail < count; rail++)
            distance[task * count + rail] = placement_nic_distance(machine, &placement->tasks[task],
                                                                   machine->nics[rails[rail]].pci);
    nic_share(tasks, count, distance, chosen);
    for (int task = 0; task < tasks; task++) {
        uint64_t nics = 0;

        for (int rail = 0; rail < count; rail++)
            nics |= (chosen[task] >> rail & 1) << rails[rail];
        chosen[task] = nics;
    }
    free(distance);
    return chosen;
}
