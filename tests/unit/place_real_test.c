/*
 * Placement on real machines. GCOLL_TEST_TOPOLOGIES names a directory of hwloc XML files, which
 * may hold mpibind's expected maps for NAME.xml as mpibind-expected/NAME.expected.
 */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "place_fixture.h"

enum {
    LINE_BYTES = 8192
};

/* Calls `check` on each machine, with the path that its expected maps would have. */
static void for_each_machine(void (*check)(const struct machine *, const char *))
{
    const char *directory = getenv("GCOLL_TEST_TOPOLOGIES");
    char path[PATH_MAX];
    glob_t files;

    if (!directory || !directory[0]) {
        print_message("set GCOLL_TEST_TOPOLOGIES to a directory of hwloc XML files to run this\n");
        skip();
        return;
    }
    snprintf(path, sizeof(path), "%s/*.xml", directory);
    assert_int_equal(glob(path, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *name = strrchr(files.gl_pathv[i], '/') + 1;
        struct machine machine;
        struct error error;

        if (machine_load_xml(&machine, files.gl_pathv[i], &error) < 0)
            fail_msg("%s", error.text);
        print_message("%s: %d GPUs, %d NICs\n", name, machine.gpu_count, machine.nic_count);
        snprintf(path, sizeof(path), "%s/mpibind-expected/%.*s.expected", directory,
                 (int)(strlen(name) - strlen(".xml")), name);
        check(&machine, path);
        machine_destroy(&machine);
    }
    globfree(&files);
}

/* Each GPU whose NUMA node has rails gets one of them, and a task gets no others. */
static void assert_nics_local(const struct machine *machine, const struct placement *placement)
{
    uint64_t *chosen = share_likely_rails(machine, placement), used = 0;
    int rails[64], rail_count = machine_likely_rails(machine, rails, 64);

    for (int task = 0; task < placement->task_count; task++) {
        uint64_t local_to_any = 0;
        bool all_have_local = placement->tasks[task].gpus != 0;

        for (uint64_t gpus = placement->tasks[task].gpus; gpus; gpus &= gpus - 1) {
            hwloc_obj_t home = machine->gpus[__builtin_ctzll(gpus)].place.home;
            uint64_t local = 0;

            for (int i = 0; i < rail_count; i++)
                local |= (uint64_t)(machine->nics[rails[i]].place.home == home) << rails[i];
            assert_true(!local || (chosen[task] & local));
            local_to_any |= local;
            all_have_local &= local != 0;
        }
        assert_true(!all_have_local || !(chosen[task] & ~local_to_any));
        assert_int_equal(chosen[task] != 0, rail_count > 0);
        used |= chosen[task];
    }
    assert_int_equal(__builtin_popcountll(used), rail_count);
    free(chosen);
}

static void check_every_task_count(const struct machine *machine, const char *expected_path)
{
    const enum bind_mode modes[] = { BIND_AUTO, BIND_CORES, BIND_NUMA };

    (void)expected_path;
    for (int tasks = 1; tasks <= hwloc_bitmap_weight(machine->allowed); tasks++) {
        for (size_t i = 0; i < sizeof(modes) / sizeof(modes[0]); i++) {
            struct placement placement =
                place_checked(machine, machine->allowed, modes[i], tasks, all_gpus(machine));

            assert_nics_local(machine, &placement);
            placement_destroy(&placement);
        }
    }
}

struct nearness {
    int local_cpus;   /* on a NUMA node of one of their task's GPUs */
    int tasks_near;   /* with some such CPU */
    int tasks_inside; /* with no other */
};

static void locality_add(struct nearness *locality, const struct machine *machine,
                         hwloc_const_cpuset_t cpus, uint64_t gpus)
{
    hwloc_cpuset_t local = hwloc_bitmap_alloc();

    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (gpus >> gpu & 1)
            hwloc_bitmap_or(local, local, machine->gpus[gpu].place.home->cpuset);
    hwloc_bitmap_and(local, local, cpus);
    locality->local_cpus += hwloc_bitmap_weight(local);
    locality->tasks_near += !hwloc_bitmap_iszero(local);
    locality->tasks_inside += hwloc_bitmap_isequal(local, cpus);
    hwloc_bitmap_free(local);
}

struct expected_map {
    hwloc_cpuset_t step;
    struct nearness locality;
    uint64_t gpus;
    int tasks;
};

static char *read_quoted(FILE *file, char *line)
{
    assert_non_null(fgets(line, LINE_BYTES, file));
    char *text = line + (line[0] == '"');
    text[strcspn(text, "\"")] = '\0';
    return text;
}

static void read_restriction(const struct machine *machine, char *parameters, hwloc_cpuset_t step)
{
    const char *key = "\"restr_set\": \"";
    bool by_numa = strstr(parameters, "\"restrict_type\": 1") != NULL;
    char *list = strstr(parameters, key);

    hwloc_bitmap_copy(step, machine->allowed);
    if (!list)
        return;
    list += strlen(key);
    list[strcspn(list, "\"")] = '\0';
    if (by_numa)
        hwloc_cpuset_from_nodeset(machine->topology, step, bits(list));
    else
        hwloc_bitmap_copy(step, bits(list));
}

/* A case is its parameters, a description, then threads, CPUs and GPUs with ';' between tasks. */
static bool read_map(FILE *file, const struct machine *machine, struct expected_map *map)
{
    char line[LINE_BYTES], gpu_line[LINE_BYTES];

    do {
        if (!fgets(line, sizeof(line), file))
            return false;
    } while (!strstr(line, "\"params\""));
    read_restriction(machine, line, map->step);
    read_quoted(file, line);
    read_quoted(file, line);

    char *cpus = read_quoted(file, line), *gpus = read_quoted(file, gpu_line);
    map->locality = (struct nearness){ 0 };
    map->gpus = 0;
    for (map->tasks = 0; cpus && gpus; map->tasks++) {
        uint64_t own = hwloc_bitmap_to_ulong(bits(strsep(&gpus, ";")));

        locality_add(&map->locality, machine, bits(strsep(&cpus, ";")), own);
        map->gpus |= own;
    }
    return true;
}

static struct nearness locality_of(const struct machine *machine, const struct expected_map *map,
                                   enum bind_mode mode)
{
    /* On part of a node mpibind leaves the far GPUs idle, so the step is given the same ones. */
    struct placement placement = place_checked(machine, map->step, mode, map->tasks, map->gpus);
    struct nearness locality = { 0 };

    for (int i = 0; i < map->tasks; i++)
        locality_add(&locality, machine, placement.tasks[i].cpus, placement.tasks[i].gpus);
    placement_destroy(&placement);
    return locality;
}

static int cores_near_gpus(const struct machine *machine)
{
    struct nearness cores = { 0 };
    hwloc_obj_t core = NULL;

    while ((core = hwloc_get_next_obj_by_type(machine->topology, HWLOC_OBJ_CORE, core)))
        locality_add(&cores, machine, core->cpuset, all_gpus(machine));
    return cores.tasks_near;
}

static void check_against_mpibind(const struct machine *machine, const char *expected_path)
{
    FILE *file = fopen(expected_path, "r");
    int cases = 0;

    if (!file)
        return;
    struct expected_map map = { .step = hwloc_bitmap_alloc() };
    for (; read_map(file, machine, &map); cases++) {
        struct nearness balanced = locality_of(machine, &map, BIND_AUTO);
        struct nearness strict = locality_of(machine, &map, BIND_CORES);
        /* mpibind splits cores to stay near GPUs; gcoll does not while whole ones are left. */
        int most = cores_near_gpus(machine);
        int near = map.locality.tasks_near < most ? map.locality.tasks_near : most;
        int inside = map.locality.tasks_inside < most ? map.locality.tasks_inside : most;

        assert_in_range(balanced.local_cpus, map.locality.local_cpus, INT_MAX);
        assert_in_range(strict.local_cpus, map.locality.local_cpus, INT_MAX);
        assert_in_range(balanced.tasks_near, near, INT_MAX);
        assert_in_range(strict.tasks_inside, inside, INT_MAX);
    }
    print_message("  compared with %d of mpibind's maps\n", cases);
    assert_true(cases > 0);
    hwloc_bitmap_free(map.step);
    fclose(file);
}

static void any_number_of_tasks_gets_disjoint_cpus_and_local_nics(void **state)
{
    (void)state;
    for_each_machine(check_every_task_count);
}

static void gpu_locality_is_at_least_mpibinds(void **state)
{
    (void)state;
    for_each_machine(check_against_mpibind);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_tasks_gets_disjoint_cpus_and_local_nics),
        cmocka_unit_test(gpu_locality_is_at_least_mpibinds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
