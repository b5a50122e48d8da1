#include <stdlib.h>
#include <string.h>

#include "place_fixture.h"
#include "placement/nic_share.h"

static void assert_shared(int tasks, int nics, const uint8_t *distance, const uint64_t *expected)
{
    uint64_t chosen[8];

    nic_share(tasks, nics, distance, chosen);
    for (int task = 0; task < tasks; task++)
        assert_int_equal(chosen[task], expected[task]);
}

static void known_layouts_are_shared_as_documented(void **state)
{
    const uint8_t equal[16] = { 0 };

    (void)state;
    assert_shared(1, 3, (uint8_t[]){ 1, 5, 9 }, (uint64_t[]){ 0x7 });
    assert_shared(2, 4, equal, (uint64_t[]){ 0x3, 0xc });
    assert_shared(4, 2, equal, (uint64_t[]){ 0x1, 0x2, 0x1, 0x2 });
    assert_shared(3, 2, equal, (uint64_t[]){ 0x1, 0x2, 0x3 });
    assert_shared(2, 0, equal, (uint64_t[]){ 0, 0 });
    /* Both tasks are on one socket; the other socket's NICs still carry traffic. */
    assert_shared(2, 4, (uint8_t[]){ 0, 0, 9, 9, 0, 0, 9, 9 }, (uint64_t[]){ 0x5, 0xa });
    /* Tasks that have a choice avoid the NIC of those that have none. */
    assert_shared(4, 2, (uint8_t[]){ 0, 0, 0, 0, 0, 9, 0, 9 }, (uint64_t[]){ 0x2, 0x2, 0x1, 0x1 });
}

static void assert_nearest_and_none_idle(int tasks, int nics, const uint8_t *distance,
                                         const uint64_t *chosen)
{
    uint64_t used = 0;

    for (int task = 0; task < tasks; task++) {
        int nearest = UINT8_MAX + 1, nearest_chosen = UINT8_MAX + 1;

        for (int nic = 0; nic < nics; nic++) {
            int d = distance[task * nics + nic];

            nearest = d < nearest ? d : nearest;
            if (chosen[task] >> nic & 1 && d < nearest_chosen)
                nearest_chosen = d;
        }
        assert_int_equal(nearest_chosen, nearest);
        used |= chosen[task];
    }
    assert_int_equal(used, UINT64_MAX >> (64 - nics));
}

static void every_task_gets_a_nearest_nic_and_none_is_idle(void **state)
{
    static uint8_t distance[MAX_LOCAL_TASKS * MAX_RAILS];
    static uint64_t chosen[MAX_LOCAL_TASKS];

    (void)state;
    for (unsigned round = 0; round < 1000; round++) {
        unsigned seed = round;
        int tasks = round ? 1 + random_below(&seed, 40) : MAX_LOCAL_TASKS;
        int nics = round ? 1 + random_below(&seed, 64) : MAX_RAILS;

        for (int i = 0; i < tasks * nics; i++)
            distance[i] = UINT8_MAX - random_below(&seed, 4);
        nic_share(tasks, nics, distance, chosen);
        assert_nearest_and_none_idle(tasks, nics, distance, chosen);
    }
}

static void equally_near_nics_have_equally_many_users(void **state)
{
    static const uint8_t distance[40 * 16];
    uint64_t chosen[40];

    (void)state;
    for (int tasks = 1; tasks <= 40; tasks++) {
        for (int nics = 1; nics <= 16; nics++) {
            nic_share(tasks, nics, distance, chosen);
            for (int nic = 0; nic < nics; nic++) {
                int users = 0;

                for (int task = 0; task < tasks; task++)
                    users += (int)(chosen[task] >> nic & 1);
                assert_int_equal(users, (tasks + nics - 1) / nics);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_layouts_are_shared_as_documented),
        cmocka_unit_test(every_task_gets_a_nearest_nic_and_none_is_idle),
        cmocka_unit_test(equally_near_nics_have_equally_many_users),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
