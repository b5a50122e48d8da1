#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/unit/step_fixture.h"
#include "transport/tcp/stripe.h"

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

static void one_bad_moment_is_soon_forgotten(void **state)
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

static void a_fragment_goes_where_it_would_arrive_first(void **state)
{
    struct rail_rate slow, fast, alike;

    (void)state;
    rail_rate_init(&slow, 1000);
    rail_rate_init(&fast, 10000);
    alike = fast;
    const struct rail_rate *rates[] = { NULL, &slow, &fast, &alike };

    assert_int_equal(stripe_soonest(rates, 1, 0, FRAGMENT_BYTES), -1);
    assert_int_equal(stripe_soonest(rates, 4, 0, FRAGMENT_BYTES), 2);
    assert_int_equal(stripe_soonest(rates, 4, 3, FRAGMENT_BYTES), 3);
    fast.unwritten = 10UL * FRAGMENT_BYTES;
    assert_int_equal(stripe_soonest(rates, 3, 0, FRAGMENT_BYTES), 1);
}

static void a_fragment_resumes_at_any_byte(void **state)
{
    static char whole[5000], got[sizeof(whole)];
    const size_t header_bytes = 16, totals[] = { header_bytes, 100, sizeof(whole) };
    struct rail_rate rate = { 0 };
    static _Alignas(64) char memory[STREAM_POOL_FIRST_BYTES];
    struct stream_pool pool = stream_pool_of(memory, sizeof(memory));
    struct stream ends[2] = { 0 };
    int pair[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    for (int i = 0; i < 2; i++)
        assert_true(stream_adopt(&ends[i], &pool, (struct stream_socket){ pair[i], 1 }));
    for (size_t i = 0; i < sizeof(whole); i++)
        whole[i] = (char)(i % 113);
    for (int t = 0; t < 3; t++) {
        for (size_t start = 0; start < totals[t] && start < 100; start++) {
            struct iovec payload = { whole + header_bytes, totals[t] - header_bytes };
            size_t written = start;

            assert_int_equal(fragment_write(&ends[0], &rate, (struct iovec){ whole, header_bytes },
                                            payload, &written),
                             0);
            assert_int_equal(written, totals[t]);
            assert_int_equal(stream_read(&ends[1], got, sizeof(got)), totals[t] - start);
            assert_memory_equal(got, whole + start, totals[t] - start);
        }
    }
    close(pair[1]);
    assert_int_equal(fragment_write(&ends[0], &rate, (struct iovec){ whole, header_bytes },
                                    (struct iovec){ 0 }, &(size_t){ 0 }),
                     EPIPE);
    assert_int_equal(rate.unwritten, header_bytes);
    close(pair[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_bad_moment_is_soon_forgotten),
        cmocka_unit_test(a_rail_that_was_slow_for_long_waits_longer_for_another_try),
        cmocka_unit_test(a_pause_of_all_rails_forgets_nothing),
        cmocka_unit_test(a_fragment_goes_where_it_would_arrive_first),
        cmocka_unit_test(a_fragment_resumes_at_any_byte),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
