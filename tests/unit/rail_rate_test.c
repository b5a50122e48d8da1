#include "tests/unit/step_fixture.h"
#include "transport/tcp/rail_rate.h"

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

static struct rail_rate rate_after_slow_ms(int ms)
{
    struct rail_rate rate;

    rail_rate_init(&rate, 1000);
    rate.written = (uint64_t)ms * SLOW_BYTES_PER_MS;
    for (int64_t left = (int64_t)rate.written; left >= 0; left -= SLOW_BYTES_PER_MS)
        rail_rate_observe(&rate, left, now_ns += MS);
    assert_in_range(fragment_ms(&rate), 35, 42);
    return rate;
}

static void look(struct rail_rate *rate, int times, int64_t pause_ns)
{
    for (int i = 0; i < times; i++)
        rail_rate_observe(rate, 0, now_ns += pause_ns);
}

static void one_bad_moment_is_soon_forgiven(void **state)
{
    struct rail_rate rate = rate_after_slow_ms(40);

    (void)state;
    look(&rate, 10, 4L * MS);
    assert_int_equal(fragment_ms(&rate), 2);
}

static void a_rail_that_was_slow_for_long_waits_longer_for_another_try(void **state)
{
    struct rail_rate rate = rate_after_slow_ms(5000);

    (void)state;
    look(&rate, 100, MS);
    assert_in_range(fragment_ms(&rate), 35, 39);
    look(&rate, 1500, MS);
    assert_int_equal(fragment_ms(&rate), 2);
}

static void a_pause_of_all_rails_forgets_nothing(void **state)
{
    struct rail_rate rate = rate_after_slow_ms(40);
    int before = fragment_ms(&rate);

    (void)state;
    look(&rate, 100, 100L * MS);
    assert_int_equal(fragment_ms(&rate), before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_bad_moment_is_soon_forgiven),
        cmocka_unit_test(a_rail_that_was_slow_for_long_waits_longer_for_another_try),
        cmocka_unit_test(a_pause_of_all_rails_forgets_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
