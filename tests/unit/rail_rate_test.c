#include "tests/unit/step_fixture.h"
#include "transport/rail_rate.h"

enum {
    MS = 1000000,
    FRAGMENT_BYTES = 256 << 10,
    SLOW_BYTES_PER_MS = 6250, /* a twentieth of 1 Gbit/s */
};

static int64_t now_ns;

static int fragment_ms(const struct rail_rate *rate)
{
    return (int)(rail_rate_finish_ns(rate, FRAGMENT_BYTES) / MS);
}

static struct rail_rate rate_after_a_bad_moment(void)
{
    struct rail_rate rate;

    rail_rate_init(&rate, 1000);
    rate.written = 200UL * SLOW_BYTES_PER_MS;
    for (int64_t left = (int64_t)rate.written; left >= 0; left -= SLOW_BYTES_PER_MS)
        rail_rate_observe(&rate, left, now_ns += MS);
    assert_in_range(fragment_ms(&rate), 38, 42);
    return rate;
}

static void look(struct rail_rate *rate, int times, int64_t pause_ns)
{
    for (int i = 0; i < times; i++)
        rail_rate_observe(rate, 0, now_ns += pause_ns);
}

static void a_rail_that_is_passed_over_earns_another_try(void **state)
{
    struct rail_rate rate = rate_after_a_bad_moment();

    (void)state;
    look(&rate, 100, MS);
    assert_in_range(fragment_ms(&rate), 35, 39);
    look(&rate, 5000, MS);
    assert_int_equal(fragment_ms(&rate), 2);
}

static void a_pause_of_all_rails_forgets_nothing(void **state)
{
    struct rail_rate rate = rate_after_a_bad_moment();
    int before = fragment_ms(&rate);

    (void)state;
    look(&rate, 100, 100L * MS);
    assert_int_equal(fragment_ms(&rate), before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rail_that_is_passed_over_earns_another_try),
        cmocka_unit_test(a_pause_of_all_rails_forgets_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
