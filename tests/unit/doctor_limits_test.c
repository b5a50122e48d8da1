/* The system tests cannot raise a hard limit in a container, so high limits are judged here. */
#include "cli/doctor/doctor.h"
#include "tests/unit/step_fixture.h"

void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
{
    (void)format;
    assert_string_equal(check, "memlock");
    assert_int_equal(fix == NULL, level == LEVEL_OK);
    check_expected(level);
}

void finding_add_error(const char *check, const char *place, const struct error *error)
{
    fail_msg("%s, %s: %s", check, place, error->text);
}

static void assert_level(rlim_t soft, rlim_t hard, enum level level)
{
    expect_value(finding_add, level, level);
    locked_memory_check((struct rlimit){ soft, hard });
}

static void only_a_low_hard_limit_is_a_problem(void **state)
{
    (void)state;
    assert_level(8 << 20, 8 << 20, LEVEL_PROBLEM);
    assert_level(64 << 10, RLIM_INFINITY, LEVEL_NOTE);
    assert_level(1 << 30, 1 << 30, LEVEL_OK);
    assert_level(RLIM_INFINITY, RLIM_INFINITY, LEVEL_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(only_a_low_hard_limit_is_a_problem) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
