/* Values as people type them: times, synonyms, rails, misspelt names and tuning tables. */
#include <stdlib.h>

#include "config/duration.h"
#include "config/rail_filter.h"
#include "config/site.h"
#include "config/tuning_file.h"
#include "config/typos.h"
#include "tests/unit/step_fixture.h"
#include "topo/ports.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static struct error error;

static void times_are_read_exactly_or_refused(void **state)
{
    static const struct {
        const char *text;
        uint32_t ms;
    } good[] = {
        { "5m", 300000 },        { "10min", 600000 },        { " 2 Minutes ", 120000 },
        { "1.5h", 5400000 },     { "1h30m", 5400000 },       { "1 h 2 min 3.5 s", 3723500 },
        { "250ms", 250 },        { "600000ms", 600000 },     { "2d", 172800000 },
        { "120 s", 120000 },     { "00:02:00", 120000 },     { "2:30", 150000 },
        { "90:00", 5400000 },    { "0:01.5", 1500 },         { "1-0", 86400000 },
        { "1-02:03", 93780000 }, { "1-02:03:04", 93784000 },
    };
    static const char *const bad[] = { "",
                                       "m",
                                       "5x",
                                       "5m5m",
                                       "5s1m",
                                       "1h30",
                                       "1.5ms",
                                       "5 5",
                                       "-5m",
                                       ":30",
                                       "1:",
                                       "1:2:3:4",
                                       "1-",
                                       "1-2-3",
                                       "1:2-3",
                                       "1:30m",
                                       "24d",
                                       "24-0",
                                       "99999999999999999999d" };
    uint32_t ms;

    (void)state;
    for (size_t i = 0; i < COUNT(good); i++)
        if (!duration_parse(good[i].text, &ms) || ms != good[i].ms)
            fail_msg("'%s' is not read as %u ms", good[i].text, good[i].ms);
    for (size_t i = 0; i < COUNT(bad); i++)
        if (duration_parse(bad[i], &ms))
            fail_msg("'%s' is read as %u ms", bad[i], ms);
}

static int file_apply(struct settings *settings, const char *text)
{
    FILE *file = fmemopen((void *)text, strlen(text), "r");

    settings_init(settings);
    int result = site_file_apply(settings, file, "site.conf", &error);

    fclose(file);
    return result;
}

static void other_spellings_give_the_same_settings(void **state)
{
    static const char *const pairs[][2] = {
        { "bind=Core", "bind=cores" },
        { "bind=ldoms", "bind=numa" },
        { "bind=off", "bind=none" },
        { "transport=IB", "transport=verbs" },
        { "transport=efa", "transport=ofi:efa" },
        { "transport=slingshot", "transport=ofi:cxi" },
        { "mesh=dp=-1,tp=4", "mesh=dp=*,tp=4" },
        { "timeout=00:03:00", "timeout=180" },
        { "peer-timeout: 2:00", "peer-timeout=120" },
        { "collective-timeout=5\ncollective-timeout=none", "collective-timeout=0" },
        { "GCOLL_PEER_TIMEOUT=1m", "peer-timeout=60" },
        { "export GCOLL_BIND=numa", "bind=numa" },
        { "--gcoll-bind=numa", "bind=numa" },
    };
    static struct settings typed, meant;

    (void)state;
    for (size_t i = 0; i < COUNT(pairs); i++) {
        if (file_apply(&typed, pairs[i][0]) < 0 || file_apply(&meant, pairs[i][1]) < 0)
            fail_msg("%s", error.text);
        assert_memory_equal(&typed, &meant, sizeof(meant));
    }
    assert_int_equal(file_apply(&typed, "mesh=dp=-1,tp=*"), -1);
    assert_int_equal(file_apply(&typed, "timeout=none"), -1);
    assert_int_equal(file_apply(&typed, "GCOLL_EXCHANGE=direct"), -1);
    assert_says(&error, "move it to gcoll's line in plugstack.conf");
    assert_int_equal(file_apply(&typed, "peer_timout=5"), -1);
    assert_says(&error, "did you mean peer-timeout?");
}

/* The names of the ports that the filter leaves. */
static const char *rails_left(const char *text)
{
    static const char *const names[][2] = {
        { "eth1", "" },        { "eth10", "" },        { "eth1.100", "" },
        { "data", "" },        { "data2", "" },        { "ib0", "mlx5_0:1" },
        { "ib1", "mlx5_1:1" }, { "ib2", "mlx5_10:1" }, { "ens3", "rdmap16s27:1" },
    };
    static struct port_list list;
    static struct error left;
    struct rail_filter filter;

    memset(&list, 0, sizeof(list));
    left.text[0] = '\0';
    for (size_t i = 0; i < COUNT(names); i++) {
        struct port *port = port_add(&list, names[i][0]);

        text_copy(port->rdma, sizeof(port->rdma), names[i][1]);
        port->nodeinfo = (struct nodeinfo_port){ .family = PORT_IPV4,
                                                 .state = PORT_USABLE,
                                                 .address.bytes = { 10, i, 0, 1 } };
    }
    if (rail_filter_parse(text, &filter, &error) < 0)
        return "refused";
    ports_filter(&list, &filter);
    for (int i = 0; i < list.count; i++)
        if (list.ports[i].nodeinfo.state == PORT_USABLE)
            error_append(&left, "%s%s", left.text[0] ? " " : "", list.ports[i].name);
    return left.text;
}

static void rails_take_globs_prefixes_and_spaces(void **state)
{
    static const char *const cases[][2] = {
        { "eth1", "eth1" },
        { "mlx5_1", "ib1" },
        { "data", "data" },
        { "eth1*", "eth1 eth10 eth1.100" },
        { "rdmap*", "ens3" },
        { "mlx5_?", "ib0 ib1" },
        { "mlx5_[0,1]:1,data2", "data2 ib0 ib1" },
        { "mlx5_[1-9],mlx5_1[01]", "ib1 ib2" },
        { "ib[^0]", "ib1 ib2" },
        { "rdmap", "ens3" },
        { "mlx5", "ib0 ib1 ib2" },
        { "=ib,data", "data" },
        { "^=ib0,e*,d*", "ib1 ib2" },
        { "ib* ^ mlx5_1", "ib0 ib2" },
        { " ib0  ib2 , data ", "data ib0 ib2" },
        { "10.1.0.0 / 16 ib0", "eth10 ib0" },
        { "mlx5_[0-11]", "refused" },
        { "mlx5_[1,10]", "refused" },
        { "ib[0", "refused" },
        { "ib0,^", "refused" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        if (strcmp(rails_left(cases[i][0]), cases[i][1]) != 0)
            fail_msg("'%s' gives '%s'", cases[i][0], rails_left(cases[i][0]));
}

static void a_misspelt_variable_is_named_with_the_nearest(void **state)
{
    static const char *const misspelt[][2] = {
        { "GCOLL_PEER_TIMOUT=5", "GCOLL_PEER_TIMEOUT?" },
        { "GCOLL_PEERTIMEOUT=5", "GCOLL_PEER_TIMEOUT?" },
        { "GCOLL_BNID=none", "GCOLL_BIND?" },
        { "GCOLL_RAIL=ib0", "GCOLL_RAILS?" },
        { "GCOLL_WORKER=2", "GCOLL_WORKERS?" },
        { "GCOLL_ALGO=ring", "GCOLL_ALGORITHM?" },
        { "GCOLL_LOG_LEVEL=info", "GCOLL_LOG?" },
        { "GCOLL_DEBUG=1", "GCOLL_LOG?" },
        { "gcoll_mesh=dp=2", "GCOLL_MESH?" },
    };
    static const char *const others[] = {
        "GCOLL_=",
        "GCOLL_",
        "GCOLL_AGENT=",
        "GCOLL_RANK=",
        "GCOLL_SIZE=",
        "GCOLL_LOCAL_RANK=",
        "GCOLL_LOCAL_SIZE=",
        "GCOLL_LIBDIR=",
        "GCOLL_LIBRARY=",
        "GCOLL_EXPORTED=",
        "GCOLL_TASK_MPI=",
        "GCOLL_TASK_WORKERS=",
        "GCOLL_TASK_PROFILE=",
        "GCOLL_WORKER_0=",
        "GCOLL_ROOT=",
        "GCOLL_HOME=",
        "GCOLL_DIR=",
        "GCOLL_PREFIX=",
        "GCOLL_PATH=",
        "GCOLL_VERSION=",
        "GCOLL_LIB=",
        "NCCL_DEBUG=INFO",
    };
    char name[SETTING_VARIABLE_BYTES];

    (void)state;
    for (size_t i = 0; i < COUNT(misspelt); i++) {
        if (!variable_is_misspelt(misspelt[i][0], &error))
            fail_msg("%s passes", misspelt[i][0]);
        assert_says(&error, misspelt[i][1]);
    }
    for (size_t i = 0; i < COUNT(others); i++)
        if (variable_is_misspelt(others[i], &error))
            fail_msg("%s", error.text);
    for (int i = 0; i < SETTING_COUNT; i++) {
        setting_variable(&setting_table[i], "GCOLL_", name);
        assert_false(variable_is_misspelt(name, &error));
    }
}

static void a_value_without_its_equals_sign_is_no_program(void **state)
{
    static const char *const slips[][2] = { { "--gcoll", "off" },
                                            { "--gcoll-report", "table" },
                                            { "--mpi", "allreduce,bcast" },
                                            { "--gcoll-profile", "out.json" } };
    static const char *const programs[][2] = { { "--gcoll", "true" },
                                               { "--gcoll", "table" },
                                               { "--gcoll-profile", "./absent" },
                                               { "--gcoll-report=json", "off" },
                                               { "--gcoll-mpi", "lmp" },
                                               { "--", "off" },
                                               { "2", "off" } };

    (void)state;
    for (size_t i = 0; i < COUNT(slips); i++)
        assert_int_equal(detached_value_check(slips[i][0], slips[i][1], &error), -1);
    assert_says(&error, "write --gcoll-profile=out.json");
    for (size_t i = 0; i < COUNT(programs); i++)
        assert_int_equal(detached_value_check(programs[i][0], programs[i][1], &error), 0);
}

/* The text has ' for ". */
static int table_parse(const char *top, const char *members, struct tuning_rule *rule)
{
    struct tuning tuning;
    char text[512];

    snprintf(text, sizeof(text), "{%s: [{%s}]}", top, members);
    for (char *c = text; (c = strchr(c, '\''));)
        *c = '"';
    if (tuning_parse(text, strlen(text), &tuning, &error) < 0)
        return -1;
    *rule = tuning.rules[0];
    free(tuning.rules);
    return 0;
}

#define NAMES "'collective': 'reduce_scatter', 'algorithm': 'double-tree', "
#define LAYOUT "'nodes': 4, 'ranks_per_node': 8, 'rails': 2"

static void a_tuning_table_takes_any_case_and_form_of_number(void **state)
{
    static const char *const same[][2] = {
        { "'format': 1, 'rules'", NAMES LAYOUT },
        { "'FORMAT': 1.0, 'site': 'ours', 'Rules'",
          NAMES LAYOUT ", 'max_bytes': null, 'comment': 'why'" },
        { "'format': '1', 'rules'", "'Collective': ' Reduce-Scatter', 'ALGORITHM': 'DOUBLE_TREE', "
                                    "'Nodes': '4', 'ranks-per-node': 8.0, 'rails': 2e0" },
    };
    static const char *const refused[][2] = {
        { NAMES LAYOUT ", 'max_byte': 4", "no key \"max_byte\", but there is \"max_bytes\"" },
        { NAMES LAYOUT ", 'above': 4", "no key \"above\"" },
        { NAMES LAYOUT ", 'NODES': 4", "it has \"nodes\" twice" },
        { NAMES LAYOUT ", 'max_bytes': 1.5", "as its \"max_bytes\"" },
        { NAMES LAYOUT ", 'max_bytes': 1e30", "as its \"max_bytes\"" },
        { NAMES LAYOUT ",", "trailing commas" },
        { NAMES "'nodes': 4, 'ranks_per_node': 8", "as its \"rails\"" },
        { LAYOUT, "rule 1: it needs a name as its \"collective\"" },
    };
    static const struct tuning_rule expected = { "reduce_scatter", "double-tree",
                                                 .nodes = 4,       .ranks_per_node = 8,
                                                 .rails = 2,       .max_bytes = INT64_MAX };
    struct tuning_rule rule;

    (void)state;
    for (size_t i = 0; i < COUNT(same); i++) {
        if (table_parse(same[i][0], same[i][1], &rule) < 0)
            fail_msg("%s", error.text);
        assert_memory_equal(&rule, &expected, sizeof(rule));
    }
    for (size_t i = 0; i < COUNT(refused); i++) {
        assert_int_equal(table_parse(same[0][0], refused[i][0], &rule), -1);
        assert_says(&error, refused[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_exactly_or_refused),
        cmocka_unit_test(other_spellings_give_the_same_settings),
        cmocka_unit_test(rails_take_globs_prefixes_and_spaces),
        cmocka_unit_test(a_misspelt_variable_is_named_with_the_nearest),
        cmocka_unit_test(a_value_without_its_equals_sign_is_no_program),
        cmocka_unit_test(a_tuning_table_takes_any_case_and_form_of_number),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
