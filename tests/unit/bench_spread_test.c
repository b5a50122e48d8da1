/* The decision of `gcoll tune`, on seeded timings: noise gives no rule, and a real gain gives one.
 */
#include <math.h>

#include "cli/bench/spread.h"
#include "tests/unit/step_fixture.h"
#include "util/bits.h"

enum {
    SEEDS = 2000,
    CANDIDATES = 4
};

struct machine {
    double jitter; /* the standard deviation of a batch, as a share of its time */
    double drift;  /* the same for a whole round, which all algorithms share */
    double stalls; /* the share of batches that take five times as long */
};

static const struct machine quiet = { 0.01, 0, 0 }, drifting = { 0.01, 0.5, 0 },
                            stalling = { 0.01, 0, 0.02 }, noisy = { 0.3, 0.3, 0.1 };

static double uniform_draw(uint64_t *seed)
{
    *seed = id_derive(*seed, 0);
    return ldexp((double)(*seed >> 11) + 0.5, -53);
}

static double factor_draw(uint64_t *seed, double deviation)
{
    double radius = sqrt(-2 * log(uniform_draw(seed)));

    return exp(deviation * radius * cos(2 * M_PI * uniform_draw(seed)));
}

static void timings_draw(uint64_t *seed, struct machine machine, const double *speeds, int count,
                         struct timing *timings)
{
    for (int batch = 0; batch < BATCHES; batch++) {
        double round_us = 10 * factor_draw(seed, machine.drift);

        for (int i = 0; i < count; i++) {
            double us = round_us / speeds[i] * factor_draw(seed, machine.jitter);

            timings[i].us[batch] = uniform_draw(seed) < machine.stalls ? 5 * us : us;
        }
    }
}

/* How many seeds give a rule, as tune decides: the best candidate must win a second time. The
 * baseline's speed comes first. A rule must name `fastest`, unless that is -1. */
static int rules_count(struct machine machine, const double speeds[1 + CANDIDATES], int fastest)
{
    struct timing timings[1 + CANDIDATES];
    int rules = 0;

    for (uint64_t first = 0; first < SEEDS; first++) {
        uint64_t seed = first;

        timings_draw(&seed, machine, speeds, 1 + CANDIDATES, timings);
        int best = gain_find_best(&timings[0], timings + 1, CANDIDATES);

        if (best < 0)
            continue;
        timings_draw(&seed, machine, (double[]){ speeds[0], speeds[1 + best] }, 2, timings);
        rules += gain_is_clear(gain_spread(&timings[0], &timings[1])) &&
                 (fastest < 0 || best == fastest);
    }
    return rules;
}

static void pure_noise_gives_no_rule(void **state)
{
    static const double equal[] = { 1, 1, 1, 1, 1 };

    (void)state;
    assert_int_equal(rules_count(quiet, equal, -1), 0);
    assert_int_equal(rules_count(drifting, equal, -1), 0);
    assert_int_equal(rules_count(stalling, equal, -1), 0);
    assert_int_equal(rules_count(noisy, equal, -1), 0);
}

static void a_real_gain_gives_a_rule_for_the_fastest(void **state)
{
    static const double speeds[] = { 1, 0.5, 1.1, 1.25, 1 };

    (void)state;
    assert_int_equal(rules_count(quiet, speeds, 2), SEEDS);
    assert_int_equal(rules_count(drifting, speeds, 2), SEEDS);
    assert_in_range(rules_count(stalling, speeds, 2), SEEDS * 9 / 10, SEEDS);
}

static void a_gain_that_is_tiny_or_within_the_noise_gives_no_rule(void **state)
{
    (void)state;
    assert_int_equal(rules_count(quiet, (double[]){ 1, 1.02, 1, 0.9, 1 }, -1), 0);
    assert_in_range(rules_count(noisy, (double[]){ 1, 1.1, 1, 1, 1 }, -1), 0, SEEDS / 500);
}

static void a_time_has_its_whole_range_and_a_gain_drops_its_extremes(void **state)
{
    static const struct timing slow = { { 9, 2, 7, 4, 5, 6, 3, 8, 100 } };
    static const struct timing steady = { { 2, 2, 2, 2, 2, 2, 2, 2, 2 } };
    struct spread time = timing_spread(&slow), gain = gain_spread(&slow, &steady);

    (void)state;
    assert_true(time.median == 6 && time.low == 2 && time.high == 100);
    assert_true(gain.median == 3 && gain.low == 1.5 && gain.high == 4.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pure_noise_gives_no_rule),
        cmocka_unit_test(a_real_gain_gives_a_rule_for_the_fastest),
        cmocka_unit_test(a_gain_that_is_tiny_or_within_the_noise_gives_no_rule),
        cmocka_unit_test(a_time_has_its_whole_range_and_a_gain_drops_its_extremes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
