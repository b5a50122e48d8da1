#include "config/plugstack_args.h"
#include "tests/unit/step_fixture.h"
#include "util/bits.h"

static struct site_policy policy;
static struct error error;

static char *const faulty[] = { "default=maybe",   "disable=perhaps",   "partitions=",
                                "ports=80-90",     "ports=50000-50014", "ports=60000-70000",
                                "ports=50000",     "default-timeout=x", "default-bind=socket",
                                "exchange=pigeon", "ports=50999-50000" };

enum {
    FAULTY_COUNT = sizeof(faulty) / sizeof(faulty[0])
};

static void no_step_is_covered_until_the_site_says_so(void **state)
{
    (void)state;
    assert_int_equal(policy_read(&policy, 2, (char *[]){ "bind=cores", "" }, &error), 0);
    assert_false(policy_covers(&policy, "gpu"));
    assert_int_equal(policy.default_bind, BIND_NONE);
    assert_int_equal(policy_read(&policy, 1, (char *[]){ "default" }, &error), 0);
    assert_true(policy_covers(&policy, "gpu") && policy_covers(&policy, NULL));
}

static void arguments_are_read_as_people_type_them(void **state)
{
    char *arguments[] = { "Default=YES\r",        "PORTS=\"50000-50015\"",  "default_timeout=2.5",
                          "default-bind='Cores'", "partitions=debug, gpu,", "exchange=PMIx" };

    (void)state;
    assert_int_equal(policy_read(&policy, 6, arguments, &error), 0);
    assert_true(policy.ports.low == 50000 && policy.ports.high == 50015);
    assert_int_equal(policy.default_timeout_ms, 2500);
    assert_int_equal(policy.default_bind, BIND_CORES);
    assert_int_equal(policy.exchange, EXCHANGE_PMIX);
    assert_true(policy_covers(&policy, "debug") && policy_covers(&policy, "gpu"));
    assert_false(policy_covers(&policy, "GPU") || policy_covers(&policy, "gp") ||
                 policy_covers(&policy, "gpu2") || policy_covers(&policy, NULL));
}

static void spaces_inside_an_argument_do_not_split_it(void **state)
{
    char *words[] = { "default", "=",      "off",       "partitions=a,", "b",
                      ",c,",     "ports=", "2000-2999", "tuning=",       "disable" };

    (void)state;
    assert_int_equal(policy_read(&policy, 10, words, &error), 0);
    assert_true(!policy.by_default && policy.disabled && policy.ports.low == 2000);
    assert_string_equal(policy.partitions, "a,b,c,");
}

static void a_faulty_argument_is_named(void **state)
{
    (void)state;
    for (int i = 0; i < FAULTY_COUNT; i++) {
        assert_int_equal(policy_read(&policy, 1, &faulty[i], &error), -1);
        assert_says(&error, faulty[i]);
    }
}

static void no_slip_undoes_disable(void **state)
{
    char *arguments[6];

    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        for (int i = 0; i < 6; i++)
            arguments[i] = i == 0 ? "default=on" : faulty[id_derive(seed, i) % FAULTY_COUNT];
        arguments[1 + seed % 5] = "disable";
        assert_int_equal(policy_read(&policy, 6, arguments, &error), -1);
        assert_true(policy.disabled);
        assert_false(policy_covers(&policy, "gpu"));
    }
}

static void only_the_exchange_is_also_a_setting(void **state)
{
    (void)state;
    assert_true(policy_has_key(word_of("Default_Bind")) && policy_has_key(word_of("disable")));
    for (int i = 0; i < SETTING_COUNT; i++)
        assert_false(policy_has_key(word_of(setting_table[i].name)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_step_is_covered_until_the_site_says_so),
        cmocka_unit_test(arguments_are_read_as_people_type_them),
        cmocka_unit_test(spaces_inside_an_argument_do_not_split_it),
        cmocka_unit_test(a_faulty_argument_is_named),
        cmocka_unit_test(no_slip_undoes_disable),
        cmocka_unit_test(only_the_exchange_is_also_a_setting),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
