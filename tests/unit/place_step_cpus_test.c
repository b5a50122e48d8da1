#include <limits.h>
#include <stdio.h>

#include "place_fixture.h"
#include "topo/step_cpus.h"

struct step_case {
    const char *about;
    const char *alloc_cores;
    int cpu_count;
    int threads_per_core;
    const char *allowed;
    const char *started;
    const char *expected;
};

/* Core n is CPUs n and n + 112. */
static const struct step_case smt_cases[] = {
    { "tasks pinned to one CPU each", "0-3", 8, 0, "0-223", "0-1", "0-3,112-115" },
    { "shared node, cgroup", "4-5", 4, 0, "4-5,116-117", "4-5", "4-5,116-117" },
    { "shared node, affinity only", "4-5", 4, 0, "0-223", "4-5", "4-5,116-117" },
    { "shared node, no task plugin", "4-5", 4, 0, "0-223", "0-223", "4-5,116-117" },
    { "the cgroup settles it", "0-3", 0, 0, "0-3,112-115", "0-1", "0-3,112-115" },
    { "one thread per core", "4-5", 4, 1, "0-223", "4", "4-5" },
    { "a specialised thread", "4-5", 4, 0, "0-116", "4", "4-5,116" },
    { "CPUs=cores", "0-3", 4, 0, "0-223", "0-3,112-115", "0-3,112-115" },
    { "threads declared as cores", "8-11", 4, 0, "0-223", "4,116", "4-5,116-117" },
    { "either reading fits", "0-3", 4, 0, "0-223", "0-1", "0-1,112-113" },
    { "unbound and ambiguous", "4-5", 2, 0, "0-223", "0-223", "0-223" },
    { "masks contradict it", "4-5", 4, 0, "0-223", "60-61", "60-61" },
    { "more cores than exist", "100-300", 201, 0, "0-223", "0-7", "0-7" },
    { "more threads than exist", "0-1", 16, 0, "0-223", "0-7", "0-7" },
    { "no list", NULL, 0, 0, "0-7", "4-11", "4-7" },
    { "an empty list", "", 0, 0, "0-223", "4", "4" },
    { "a cut list", "4,6-", 0, 0, "0-223", "4", "4" },
};

static void the_steps_cpus_are_found_or_else_the_masks_stand(void **state)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    struct machine machine;
    struct error error;

    (void)state;
    shape_load(&(struct shape){ 2, 1, 56, 2, 0, 0, 0, 0, false }, &machine);
    for (size_t i = 0; i < sizeof(smt_cases) / sizeof(smt_cases[0]); i++) {
        const struct step_case *c = &smt_cases[i];
        struct step_cpu_facts facts = { c->alloc_cores, c->cpu_count, c->threads_per_core,
                                        bits(c->allowed), bits(c->started) };

        assert_int_equal(step_cpus_compute(&machine, &facts, cpus, &error), 0);
        if (!hwloc_bitmap_isequal(cpus, bits(c->expected)))
            fail_msg("%s: got %s, not %s", c->about, listed(cpus), c->expected);
    }
    struct step_cpu_facts outside = { .allowed = bits("0"), .started = bits("1") };
    assert_int_equal(step_cpus_compute(&machine, &outside, cpus, &error), -1);
    hwloc_bitmap_free(cpus);
    machine_destroy(&machine);
}

static void the_result_never_leaves_the_allocation(void **state)
{
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    struct machine machine;
    struct error error;

    (void)state;
    shape_load(&(struct shape){ 2, 1, 4, 2, 0, 0, 0, 0, false }, &machine);
    for (unsigned round = 0; round < 2000; round++) {
        unsigned seed = round;
        hwloc_obj_type_t unit = random_below(&seed, 2) ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
        hwloc_bitmap_t numbers = bits(""), owned = bits(""), started = bits("");

        for (int n = random_below(&seed, 6); n >= 0; n--) {
            hwloc_obj_t object =
                hwloc_get_obj_by_type(machine.topology, unit, random_below(&seed, 8));

            hwloc_bitmap_set(numbers, object->logical_index);
            hwloc_bitmap_or(owned, owned, object->cpuset);
            if (n == 0 || random_below(&seed, 2))
                hwloc_bitmap_set(started, hwloc_bitmap_first(object->cpuset));
        }
        struct step_cpu_facts facts = {
            .alloc_cores = listed(numbers),
            .cpu_count = hwloc_bitmap_weight(random_below(&seed, 2) ? owned : numbers),
            .allowed = random_below(&seed, 2) ? owned : machine.allowed,
            .started = started,
        };
        assert_int_equal(step_cpus_compute(&machine, &facts, cpus, &error), 0);
        assert_true(hwloc_bitmap_isincluded(started, cpus));
        assert_true(hwloc_bitmap_isincluded(cpus, owned));
    }
    hwloc_bitmap_free(cpus);
    machine_destroy(&machine);
}

static void cores_are_numbered_cache_by_cache(void **state)
{
    struct step_cpu_facts facts = { "0-1", 2, 0, bits("0-3"), bits("0") };
    hwloc_cpuset_t cpus = bits("");
    hwloc_topology_t topology;
    struct machine machine;
    struct error error;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/interleaved.xml", (char *)*state);
    assert_int_equal(hwloc_topology_init(&topology), 0);
    hwloc_topology_set_synthetic(topology, "pack:1 l3:2 core:2 pu:1(indexes=0,2,1,3)");
    assert_int_equal(hwloc_topology_load(topology), 0);
    assert_int_equal(hwloc_topology_export_xml(topology, path, 0), 0);
    hwloc_topology_destroy(topology);

    assert_int_equal(machine_load_xml(&machine, path, &error), 0);
    assert_int_equal(step_cpus_compute(&machine, &facts, cpus, &error), 0);
    assert_string_equal(listed(cpus), "0,2");
    machine_destroy(&machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_steps_cpus_are_found_or_else_the_masks_stand),
        cmocka_unit_test(the_result_never_leaves_the_allocation),
        cmocka_unit_test_setup_teardown(cores_are_numbered_cache_by_cache, scratch_create,
                                        scratch_remove),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
