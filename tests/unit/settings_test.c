#include <stdlib.h>

#include "config/settings.h"
#include "config/site.h"
#include "proto/exported.h"
#include "step_fixture.h"

static struct settings settings;
static struct error error;

static int apply(const char *name, const char *text)
{
    return setting_apply(&settings, setting_find(word_of(name)), name, text, &error);
}

static void every_initial_value_is_valid(void **state)
{
    (void)state;
    for (int i = 0; i < SETTING_COUNT; i++)
        assert_int_equal(apply(setting_table[i].name, setting_table[i].initial), 0);
}

static void seconds_are_read_exactly_or_refused(void **state)
{
    static const struct {
        const char *text;
        uint32_t ms;
    } good[] = { { "30", 30000 }, { "2.5", 2500 }, { ".05s", 50 }, { "2000000", 2000000000 } };
    static const char *const bad[] = { "", "0", ".", "s", "-1", "1e3", "1,5", "1.0001", "2147484" };

    (void)state;
    for (size_t i = 0; i < sizeof(good) / sizeof(good[0]); i++) {
        assert_int_equal(apply("timeout", good[i].text), 0);
        assert_int_equal(settings.timeout_ms, good[i].ms);
    }
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
        assert_int_equal(apply("timeout", bad[i]), -1);
        assert_says(&error, "use a number of seconds");
    }
}

static void choices_ignore_case_and_list_themselves(void **state)
{
    (void)state;
    assert_int_equal(apply("bind", " NUMA "), 0);
    assert_int_equal(settings.bind, BIND_NUMA);
    assert_int_equal(apply("report", "yes"), 0);
    assert_int_equal(settings.report, REPORT_TABLE);
    assert_int_equal(apply("bind", "on"), -1);
    assert_string_equal(error.text, "bind=on is not valid: use auto, none, numa or cores");
}

static void a_fabrics_numbers_are_decimal_or_hexadecimal(void **state)
{
    static const char *const bad[] = { "",   "256", "0x100", "-1",   "+1",
                                       "0x", "1f",  "1 2",   "0x-1", "99999999999999999999" };

    (void)state;
    assert_int_equal(apply("traffic-class", " 0106 ") | apply("service-level", "AUTO") |
                         apply("partition-key", "0X80aF"),
                     0);
    assert_int_equal(settings.traffic_class, 106);
    assert_int_equal(settings.service_level, SETTING_AUTO);
    assert_int_equal(settings.partition_key, 0x80af);
    assert_int_equal(apply("service-level", "16"), -1);
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
        assert_int_equal(apply("traffic-class", bad[i]), -1);
        assert_says(&error, "use auto, or a number from 0 to 255");
    }
}

static void later_sources_win(void **state)
{
    (void)state;
    setenv("GCOLL_TIMEOUT", "2", 1);
    setenv("GCOLL_PEER_TIMEOUT", "2", 1);
    setenv("SLURM_GCOLL_TIMEOUT", "3", 1);
    setenv("GCOLL_BIND", "", 1);
    assert_int_equal(
        site_settings_load(&settings, "timeout=1\npeer_timeout=1\nbind=none\n", &error), 0);
    assert_int_equal(settings.bind, BIND_NONE);
    assert_int_equal(settings.peer_timeout_ms, 2000);
    assert_int_equal(settings.timeout_ms, 3000);
}

static void only_unchanged_exports_are_forgotten(void **state)
{
    (void)state;
    setenv("RANK", "1", 1);
    setenv("NCCL_SOCKET_IFNAME", "=a,b", 1);
    setenv("MASTER_PORT", "5", 1);
    setenv(EXPORTED_VARIABLE, "RANK=1 junk = NCCL_SOCKET_IFNAME==a,b MASTER_PORT=6 ", 1);
    exported_forget();
    assert_null(getenv("RANK"));
    assert_null(getenv("NCCL_SOCKET_IFNAME"));
    assert_null(getenv(EXPORTED_VARIABLE));
    assert_non_null(getenv("MASTER_PORT"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_initial_value_is_valid),
        cmocka_unit_test(seconds_are_read_exactly_or_refused),
        cmocka_unit_test(choices_ignore_case_and_list_themselves),
        cmocka_unit_test(a_fabrics_numbers_are_decimal_or_hexadecimal),
        cmocka_unit_test(later_sources_win),
        cmocka_unit_test(only_unchanged_exports_are_forgotten),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
