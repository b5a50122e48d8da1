/* Placement on generated machines: known cases, then seeded properties. */
#include <stdlib.h>
#include <string.h>

#include "place_fixture.h"

/* Two packages of 8 cores; CPUs 0-7,16-23 and 8-15,24-31. GPU n and NIC n share a switch. */
static const struct shape two_sockets = { 2, 1, 8, 2, 2, 1, 1, 0, false };

static int machine_create(void **state)
{
    static struct machine machine;

    shape_load(&two_sockets, &machine);
    *state = &machine;
    return 0;
}

static int machine_remove(void **state)
{
    machine_destroy(*state);
    return 0;
}

static struct placement place(const struct machine *machine, const char *step_cpus,
                              enum bind_mode mode, int count, const struct task_request *tasks)
{
    struct placement_request request = { bits(step_cpus), mode, count, tasks };
    struct placement placement;
    struct error error;

    assert_int_equal(placement_compute(machine, &request, &placement, &error), 0);
    return placement;
}

static void assert_task(const struct machine *machine, const struct placement *placement, int task,
                        const char *cpus, const char *numa, uint64_t gpus, uint64_t nics)
{
    uint64_t *chosen = share_likely_rails(machine, placement);

    assert_string_equal(listed(placement->tasks[task].cpus), cpus);
    assert_string_equal(listed(placement->tasks[task].numa), numa);
    assert_int_equal(placement->tasks[task].gpus, gpus);
    assert_int_equal(chosen[task], nics);
    free(chosen);
}

static void pinned_tasks_get_whole_cores_near_their_gpus(void **state)
{
    struct task_request tasks[] = { { bits("0"), 0xc }, { bits("1"), 0x3 } };
    struct placement placement = place(*state, "0-1,8-9,16-17,24-25", BIND_AUTO, 2, tasks);

    assert_task(*state, &placement, 0, "8-9,24-25", "1", 0xc, 0xc);
    assert_task(*state, &placement, 1, "0-1,16-17", "0", 0x3, 0x3);
    placement_destroy(&placement);
}

static void on_a_shared_node_every_task_gets_a_near_gpu(void **state)
{
    struct placement placement = place_checked(*state, bits("12-13,28-29"), BIND_AUTO, 2, 0xf);

    assert_task(*state, &placement, 0, "12,28", "1", 0x5, 0x5);
    assert_task(*state, &placement, 1, "13,29", "1", 0xa, 0xa);
    assert_int_equal(placement.tasks[0].main_gpu, 2);
    assert_int_equal(placement.tasks[1].main_gpu, 3);
    placement_destroy(&placement);
}

static void an_explicit_binding_is_kept_and_devices_suit_it(void **state)
{
    struct task_request tasks[] = {
        { bits("8"), 0xf }, { bits("1-2"), 0xf }, { bits("25"), 0xf }, { bits("3"), 0xf }
    };
    struct placement placement = place(*state, "0-31", BIND_NONE, 4, tasks);

    assert_task(*state, &placement, 0, "8", "1", 0x8, 0x8);
    assert_task(*state, &placement, 1, "1-2", "0", 0x2, 0x2);
    assert_task(*state, &placement, 2, "25", "1", 0x4, 0x4);
    assert_task(*state, &placement, 3, "3", "0", 0x1, 0x1);
    placement_destroy(&placement);

    tasks[0].visible_gpus = tasks[1].visible_gpus = 0;
    placement = place(*state, "0-31", BIND_NONE, 2, tasks);
    assert_task(*state, &placement, 0, "8", "1", 0, 0xc);
    assert_task(*state, &placement, 1, "1-2", "0", 0, 0x3);
    placement_destroy(&placement);
}

static void slurms_choice_of_one_gpu_per_task_stands(void **state)
{
    struct task_request tasks[] = { { NULL, 0x8 }, { NULL, 0x1 }, { NULL, 0x4 }, { NULL, 0x2 } };
    struct placement placement = place(*state, "0-31", BIND_AUTO, 4, tasks);

    assert_task(*state, &placement, 0, "8-11,24-27", "1", 0x8, 0x8);
    assert_task(*state, &placement, 1, "0-3,16-19", "0", 0x1, 0x1);
    assert_task(*state, &placement, 2, "12-15,28-31", "1", 0x4, 0x4);
    assert_task(*state, &placement, 3, "4-7,20-23", "0", 0x2, 0x2);
    placement_destroy(&placement);
}

static void a_task_with_several_gpus_is_near_all_of_them(void **state)
{
    struct task_request tasks[] = { { NULL, 0x5 }, { NULL, 0xa } };
    struct placement placement = place(*state, "0-31", BIND_AUTO, 2, tasks);

    assert_task(*state, &placement, 0, "0-3,8-11,16-19,24-27", "0-1", 0x5, 0x5);
    placement_destroy(&placement);
    placement = place(*state, "0-31", BIND_CORES, 1, tasks);
    assert_task(*state, &placement, 0, "0-31", "0-1", 0x5, 0xf);
    placement_destroy(&placement);
}

static void modes_differ_when_gpus_crowd_one_numa_node(void **state)
{
    struct task_request tasks[] = { { NULL, 0x1 }, { NULL, 0x2 } };
    struct placement placement = place(*state, "0-15", BIND_AUTO, 2, tasks);

    assert_task(*state, &placement, 0, "0-3,8-11", "0-1", 0x1, 0x5);
    placement_destroy(&placement);
    placement = place(*state, "0-15", BIND_CORES, 2, tasks);
    assert_task(*state, &placement, 0, "0-3", "0", 0x1, 0x5);
    placement_destroy(&placement);
    placement = place(*state, "0-15", BIND_NUMA, 2, tasks);
    assert_task(*state, &placement, 0, "0-7", "0", 0x1, 0x5);
    placement_destroy(&placement);
}

static void nics_rank_by_switch_then_numa_node_then_package(void **state)
{
    const char *nearest_first[] = { "0000:01:01.0", "0000:02:01.0", "0001:01:01.0",
                                    "0002:01:01.0" };
    struct machine machine;

    (void)state;
    shape_load(&(struct shape){ 2, 2, 2, 1, 2, 1, 1, 0, false }, &machine);
    struct placement placement = place_checked(&machine, machine.allowed, BIND_AUTO, 8, 0xff);
    const struct task_placement *task = &placement.tasks[0];

    for (int i = 0; i < 3; i++)
        assert_true(placement_nic_distance(&machine, task, nearest_first[i]) <
                    placement_nic_distance(&machine, task, nearest_first[i + 1]));
    for (int i = 0; i < 8; i++) {
        int anywhere = placement_nic_distance(&machine, task, nearest_first[3]);

        assert_int_equal(placement_nic_distance(&machine, &placement.tasks[i], ""), anywhere);
        assert_int_equal(placement_nic_distance(&machine, &placement.tasks[i], "x"), anywhere);
    }
    placement_destroy(&placement);
    machine_destroy(&machine);
}

static void a_file_without_cores_still_pairs_gpus_and_nics(void **state)
{
    struct machine machine;

    (void)state;
    shape_load(&(struct shape){ 2, 1, 4, 1, 4, 1, 4, 0, true }, &machine);
    struct placement placement = place_checked(&machine, machine.allowed, BIND_AUTO, 8, 0xff);
    assert_task(&machine, &placement, 5, "5", "1", 1 << 5, UINT64_C(0xf) << 20);
    placement_destroy(&placement);
    machine_destroy(&machine);
}

static void impossible_requests_say_what_exists(void **state)
{
    struct task_request task = { 0 };
    struct placement_request request = { bits("30-33"), BIND_AUTO, 1, &task };
    struct placement placement;
    struct error error;

    assert_int_equal(placement_compute(*state, &request, &placement, &error), -1);
    assert_non_null(strstr(error.text, "'30-33'; this machine has CPUs 0-31"));
    request.step_cpus = bits("");
    assert_int_equal(placement_compute(*state, &request, &placement, &error), -1);
    placement_destroy(&placement);
}

static void invariants_hold_for_any_step_on_any_machine(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 150; round++) {
        unsigned seed = round;
        struct shape shape = shape_random(&seed);
        struct machine machine;

        shape_load(&shape, &machine);
        hwloc_cpuset_t step = hwloc_bitmap_dup(machine.allowed);
        for (int n = random_below(&seed, 3) * hwloc_bitmap_weight(step) / 2; n > 1; n--)
            hwloc_bitmap_clr(step, random_below(&seed, hwloc_bitmap_weight(machine.allowed)));
        for (int trial = 0; trial < 20; trial++) {
            int tasks = 1 + random_below(&seed, trial % 2 ? 8 : 2 * hwloc_bitmap_weight(step));
            uint64_t gpus = all_gpus(&machine) & (trial % 3 ? UINT64_MAX : (uint64_t)rand_r(&seed));
            struct placement placement = place_checked(&machine, step, trial / 2 % 4, tasks, gpus);

            placement_destroy(&placement);
        }
        hwloc_bitmap_free(step);
        machine_destroy(&machine);
    }
}

static void assert_fair(const struct machine *machine, int cores, int tasks, uint64_t gpus)
{
    struct placement placement = place_checked(machine, machine->allowed, BIND_AUTO, tasks, gpus);
    int threads = hwloc_bitmap_weight(machine->allowed) / cores, share = cores / tasks;

    for (int i = 0; i < tasks; i++) {
        int own = hwloc_bitmap_weight(placement.tasks[i].cpus) / threads;

        if (gpus)
            assert_true(own >= share - 1 || 3 * own >= 2 * share);
        else
            assert_in_range(own, share, share + 1);
    }
    placement_destroy(&placement);
}

static void assert_each_gpu_has_its_own(const struct machine *machine, const struct shape *shape)
{
    struct placement placement =
        place_checked(machine, machine->allowed, BIND_CORES, machine->gpu_count, all_gpus(machine));
    uint64_t *nics = share_likely_rails(machine, &placement);

    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        const struct pci_place *place = &machine->gpus[gpu].place;

        assert_int_equal(placement.tasks[gpu].main_gpu, gpu);
        if (shape->cores_per_numa >= shape->switches_per_numa * shape->gpus_per_switch)
            assert_true(hwloc_bitmap_isincluded(placement.tasks[gpu].cpus, place->home->cpuset));
        assert_int_equal(nics[gpu] != 0, machine->nic_count > 0);
        for (int nic = 0; nic < machine->nic_count; nic++)
            if (nics[gpu] >> nic & 1)
                assert_string_equal(machine->nics[nic].place.bridges, place->bridges);
    }
    free(nics);
    placement_destroy(&placement);
}

static void shares_are_fair_and_local_on_any_machine(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 100; round++) {
        unsigned seed = round;
        struct shape shape = shape_random(&seed);
        int cores = shape.packages * shape.numa_per_package * shape.cores_per_numa;
        struct machine machine;

        shape_load(&shape, &machine);
        for (int tasks = 1; tasks <= cores; tasks++)
            assert_fair(&machine, cores, tasks, all_gpus(&machine));
        if (machine.gpu_count > 1)
            assert_each_gpu_has_its_own(&machine, &shape);
        machine_destroy(&machine);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pinned_tasks_get_whole_cores_near_their_gpus),
        cmocka_unit_test(on_a_shared_node_every_task_gets_a_near_gpu),
        cmocka_unit_test(an_explicit_binding_is_kept_and_devices_suit_it),
        cmocka_unit_test(slurms_choice_of_one_gpu_per_task_stands),
        cmocka_unit_test(a_task_with_several_gpus_is_near_all_of_them),
        cmocka_unit_test(modes_differ_when_gpus_crowd_one_numa_node),
        cmocka_unit_test(nics_rank_by_switch_then_numa_node_then_package),
        cmocka_unit_test(a_file_without_cores_still_pairs_gpus_and_nics),
        cmocka_unit_test(impossible_requests_say_what_exists),
        cmocka_unit_test(invariants_hold_for_any_step_on_any_machine),
        cmocka_unit_test(shares_are_fair_and_local_on_any_machine),
    };

    return cmocka_run_group_tests(tests, machine_create, machine_remove);
}
