/* Doorbells: whom a ring wakes, and that none is lost. */
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "proto/doorbell.h"

enum {
    MANY = 900 /* more rings than a socket's buffer or queue holds by default */
};

static bool is_rung(int fd)
{
    return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0) == 1;
}

static void a_ring_wakes_one_rank_however_many_have_not_woken_yet(void **state)
{
    static struct doorbell doorbells[MANY];
    int fds[MANY];

    (void)state;
    for (int i = 0; i < MANY; i++)
        assert_true((fds[i] = doorbell_open(&doorbells[i])) >= 0);
    for (int i = 0; i < MANY; i++) {
        assert_false(is_rung(fds[i]));
        assert_int_equal(doorbell_ring(fds[0], &doorbells[i]), 0);
        assert_true(is_rung(fds[i]));
    }
    for (int i = 0; i < MANY; i++)
        close(fds[i]);
}

static void a_rank_that_is_stopped_or_gone_is_no_error(void **state)
{
    struct doorbell doorbell;
    int fd = doorbell_open(&doorbell), ringer = doorbell_open(NULL);

    (void)state;
    for (int i = 0; i < MANY; i++)
        assert_int_equal(doorbell_ring(ringer, &doorbell), 0);
    assert_true(is_rung(fd));
    doorbell_clear(fd);
    assert_false(is_rung(fd));
    close(fd);
    assert_int_equal(doorbell_ring(ringer, &doorbell), 0);
    close(ringer);
}

static void a_ring_needs_the_key(void **state)
{
    struct doorbell doorbell;
    int fd = doorbell_open(&doorbell);

    (void)state;
    for (int half = 0; half < 2; half++) {
        struct doorbell wrong = doorbell;

        wrong.key[half] ^= 1;
        assert_int_equal(doorbell_ring(fd, &wrong), 0);
        assert_false(is_rung(fd));
    }
    assert_int_equal(doorbell_ring(fd, &doorbell), 0);
    assert_true(is_rung(fd));
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_wakes_one_rank_however_many_have_not_woken_yet),
        cmocka_unit_test(a_rank_that_is_stopped_or_gone_is_no_error),
        cmocka_unit_test(a_ring_needs_the_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
