/* Goes through the registry, so a new algorithm is covered without a new test. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tests/sim/sim.h"
#include "util/bits.h"

/* The sanitizers look for faults in memory, which need every path but not every size. */
#ifdef __SANITIZE_ADDRESS__
enum {
    EVERY_SIZE_UP_TO = 34,
    LARGE_SIZE = 256,
    LARGEST_NODES = 10
};
#else
enum {
    EVERY_SIZE_UP_TO = 130,
    LARGE_SIZE = 4096,
    LARGEST_NODES = 1000
};
#endif

static void case_check(struct sim_case c)
{
    struct sim_result result = sim_run(&c);

    if (result.problem[0])
        fail_msg("%s by %s, %d ranks, layout %d of %d, root %d, count %zu by %zu, in place %d: %s",
                 collective_name(c.collective), c.algorithm->name, c.size, c.layout, c.per_node,
                 c.root, c.count, c.segment_count, c.in_place, result.problem);
    if (c.accumulates && c.size > 1 && c.count > 0 && result.roundings != 1)
        fail_msg("%s by %s rounds %d times on %d ranks", collective_name(c.collective),
                 c.algorithm->name, result.roundings, c.size);
}

static bool reduces(enum collective collective)
{
    return collective >= COLLECTIVE_REDUCE && collective <= COLLECTIVE_REDUCE_SCATTER;
}

static struct sim_case case_draw(const struct algorithm *algorithm, enum collective collective,
                                 int size, enum sim_layout layout)
{
    uint64_t seed = id_derive(id_derive(size, layout), collective);
    const size_t vector_counts[] = { 0, 1, size - 1, size + 1, 5 * size + 3, 9 * size };
    bool has_blocks = collective > COLLECTIVE_ALLREDUCE;
    size_t count =
        has_blocks ? (id_derive(seed, 1) % 13 + 3) / 4 : vector_counts[id_derive(seed, 1) % 6];

    return (struct sim_case){
        .algorithm = algorithm,
        .collective = collective,
        .size = size,
        .per_node = 1 + (int)(id_derive(seed, 2) % 11),
        .layout = layout,
        .root = (int)(id_derive(seed, 3) % size),
        .in_place = id_derive(seed, 4) % 2,
        .count = count,
        .segment_count =
            count / (1 + id_derive(seed, 5) % 3) + id_derive(seed, 6) % 2 + (count < 3),
        .element_bytes = id_derive(seed, 7) % 2
                             ? 8
                             : (size_t)1 << (has_blocks ? 12 + 2 * (id_derive(seed, 9) % 4) : 16),
        .seed = seed,
        .accumulates = reduces(collective) && id_derive(seed, 8) % 2,
        .pair_budget = id_derive(seed, 10) % 2 ? 0 : 1 + (int)(id_derive(seed, 11) % 50),
        .head_end = id_derive(seed, 12) % 5,
    };
}

/* The cost grows with the square of the size. So most sizes take the layouts in turn, unless
 * SCALE_FULL is set. */
static bool takes_every_layout(int size)
{
    return size <= 34 || abs(size - 64) <= 1 || abs(size - 128) <= 1 || getenv("SCALE_FULL");
}

static void every_algorithm_is_right_at_every_small_size(void **state)
{
    (void)state;
    for (const struct algorithm *const *each = algorithms; *each; each++)
        for (int collective = COLLECTIVE_BROADCAST; collective < COLLECTIVE_SEND; collective++)
            for (int size = 1;
                 size <= EVERY_SIZE_UP_TO && collective_family(collective) == (*each)->collective;
                 size++)
                for (int layout = 0; layout < SIM_LAYOUTS; layout++)
                    if (takes_every_layout(size) ||
                        layout == (size + size / SIM_LAYOUTS) % SIM_LAYOUTS)
                        case_check(case_draw(*each, collective, size, layout));
}

/* Algorithms over blocks move 17 million of them at 4,096 ranks, so each gets one of three sizes
 * around half of that. */
static void every_algorithm_is_right_around_a_large_size(void **state)
{
    (void)state;
    for (const struct algorithm *const *each = algorithms; *each; each++) {
        enum collective collective = (*each)->collective;
        bool has_blocks = collective > COLLECTIVE_ALLREDUCE;
        int large = has_blocks ? LARGE_SIZE / 2 : LARGE_SIZE;

        for (int size = large - 1; size <= large + 1; size++) {
            struct sim_case c = case_draw(*each, collective, size, SIM_BLOCKS + size % 2);

            c.per_node = 8;
            c.count = c.segment_count = has_blocks ? 1 : 600;
            if (!has_blocks || (each - algorithms) % 3 == size % 3)
                case_check(c);
        }
    }
}

/* Reduce-scatter is left to the sizes above: here its inputs would have 16 billion elements. */
static void a_sum_of_halves_rounds_once_on_the_largest_job(void **state)
{
    (void)state;
    for (const struct algorithm *const *each = algorithms; *each; each++) {
        struct sim_case c = { *each,
                              (*each)->collective,
                              LARGEST_NODES * 128,
                              128,
                              SIM_BLOCKS,
                              .root = 77,
                              .count = 4,
                              .segment_count = 4,
                              .element_bytes = *each == &allreduce_ring ? 1 << 23 : 1 << 16 };

        if (c.collective != COLLECTIVE_ALLREDUCE && c.collective != COLLECTIVE_REDUCE)
            continue;
        int plain = sim_run(&c).roundings;

        print_message("%s by %s: %d roundings without partial results\n",
                      collective_name(c.collective), (*each)->name, plain);
        assert_true(plain > 10);
        c.accumulates = true;
        case_check(c);
    }
}

static round_function *flawed_round;

static void flawed_plan(struct schedule *schedule)
{
    schedule_add(schedule, flawed_round, 2, group_all(schedule->shape->layout, 0));
}

static struct sim_result pair_run(round_function *round)
{
    static const struct algorithm flawed = { COLLECTIVE_ALLREDUCE, "flawed", .plan = flawed_plan };

    flawed_round = round;
    return sim_run(&(struct sim_case){ &flawed, COLLECTIVE_ALLREDUCE, 2, 1, .count = 1,
                                       .segment_count = 1, .element_bytes = 8 });
}

static void sends_before_receiving(const struct phase *phase, int k, struct round *round)
{
    struct span in = vector_span(&phase->segment, BUFFER_IN),
                out = vector_span(&phase->segment, BUFFER_OUT);

    if (k == 0)
        phase_send(phase, round, phase->group.index + 1, 0, in);
    else
        phase_recv_reduce(phase, round, phase->group.index + 1, 0, out, in, BUFFER_IN);
}

static void contributes_twice(const struct phase *phase, int k, struct round *round)
{
    struct span in = vector_span(&phase->segment, BUFFER_IN),
                out = vector_span(&phase->segment, BUFFER_OUT);

    phase_send(phase, round, phase->group.index + 1, k, in);
    phase_recv_reduce(phase, round, phase->group.index + 1, k, out, k ? out : in, BUFFER_IN);
}

static void the_simulator_catches_flawed_algorithms(void **state)
{
    struct sim_result deadlock = pair_run(sends_before_receiving),
                      doubled = pair_run(contributes_twice);

    (void)state;
    assert_non_null(strstr(deadlock.problem, "waits for ever"));
    assert_non_null(strstr(doubled.problem, "is wrong"));
}

static void an_aggregated_alltoall_sends_one_message_per_pair_of_nodes(void **state)
{
    struct sim_case c = { &alltoall_aggregated, COLLECTIVE_ALLTOALL, 29, 4, SIM_CYCLIC, .count = 1,
                          .segment_count = 1,   .element_bytes = 8 };

    (void)state;
    assert_int_equal(sim_run(&c).network_messages, 8 * 7);
}

static void scratch_does_not_grow_with_the_message(void **state)
{
    int storage[64];
    struct layout layout;

    (void)state;
    for (int rank = 0; rank < 64; rank++)
        storage[rank] = rank / 8;
    assert_true(layout_init(&layout, 64, 0, storage));
    for (const struct algorithm *const *each = algorithms; *each; each++) {
        struct shape shape = { &layout, (*each)->collective, .count = (size_t)1 << 40,
                               .element_bytes = 4,
                               .partial_bytes = reduces((*each)->collective) ? 8 : 0 };
        struct selection selection = { 4, &(struct preference){ *each, UINT64_MAX }, 1, false, 8 };
        struct choice choice = choice_make(&shape, &selection);

        assert_ptr_equal(choice.algorithm, *each);
        assert_in_range(choice.scratch * scratch_element_bytes(&shape) * choice.executors, 0,
                        4 << 20);
    }
    layout_free(&layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_simulator_catches_flawed_algorithms),
        cmocka_unit_test(an_aggregated_alltoall_sends_one_message_per_pair_of_nodes),
        cmocka_unit_test(scratch_does_not_grow_with_the_message),
        cmocka_unit_test(every_algorithm_is_right_at_every_small_size),
        cmocka_unit_test(every_algorithm_is_right_around_a_large_size),
        cmocka_unit_test(a_sum_of_halves_rounds_once_on_the_largest_job),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
