#include "algo/algorithm.h"
#include "tests/unit/step_fixture.h"
#include "util/bits.h"

static void a_rule_for_a_follower_names_its_leader(void **state)
{
    struct error error;

    (void)state;
    for (enum collective each = 0; each < COLLECTIVE_COUNT; each++) {
        assert_int_equal(rule_names_check(1, collective_name(each), "none", &error), -1);
        const char *leader = strstr(error.text, "follows the rules for ");

        assert_int_equal(leader != NULL, collective_family(each) != each);
        assert_true(!leader || strstr(leader, collective_name(collective_family(each))));
    }
}

static void the_later_name_wins(void **state)
{
    struct error error;
    uint64_t both, last;

    (void)state;
    assert_int_equal(override_parse("test", "alltoall:pairwise, Bruck", &both, &error), 0);
    assert_int_equal(override_parse("test", "bruck", &last, &error), 0);
    assert_int_equal(both, last);
    assert_int_equal(bits_count(last), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rule_for_a_follower_names_its_leader),
        cmocka_unit_test(the_later_name_wins),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
