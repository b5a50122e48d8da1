/* The pool's bound on what it keeps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "util/pool.h"

static void kept_buffers_make_way_for_those_in_use(void **state)
{
    static struct pool pool;
    void *small[32];

    (void)state;
    for (int i = 0; i < 32; i++)
        small[i] = pool_take(&pool, 200000);
    for (int i = 0; i < 32; i++)
        pool_give(&pool, small[i], 200000);
    assert_int_equal(pool.kept_bytes, 8 << 20);
    void *first = pool_take(&pool, 8 << 20), *second = pool_take(&pool, 4 << 20);

    assert_int_equal(pool.taken_bytes, 12 << 20);
    assert_int_equal(pool.kept_bytes + pool.taken_bytes, POOL_BYTES);
    pool_give(&pool, first, 8 << 20);
    pool_give(&pool, second, 4 << 20);
    assert_int_equal(pool.taken_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(kept_buffers_make_way_for_those_in_use) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
