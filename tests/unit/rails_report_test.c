#include <stdlib.h>
#include <string.h>

#include "plan/report.h"
#include "tests/unit/rails_fixture.h"

/* The caller frees it. */
static char *table_of(struct step *step)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    assert_int_equal(step_make_plan(step), 0);
    json_t *report = report_build(&step->step_plan, &step->settings, NULL, 0);

    assert_non_null(report);
    report_print_table(report, stream);
    fclose(stream);
    json_decref(report);
    step_destroy(step);
    return text;
}

static void a_thousand_like_nodes_fit_a_screen(void **state)
{
    struct step step = { 0 };
    char text[ADDRESS_TEXT_BYTES];
    int lines = 0;

    (void)state;
    for (int node = 0; node < 1000; node++) {
        snprintf(text, sizeof(text), "10.1.%d.%d/16", node / 250, node % 250 + 1);
        interface("eth0", text, 100000);
        if (node == 777)
            interface("spare", "10.2.0.1/16", 100000);
        interface("docker0", "172.17.0.1/16", 0);
        snprintf(text, sizeof(text), "veth%x", node * 7919);
        port_add(&ports, text)->nodeinfo.state = PORT_UNADDRESSED;
        step_add_node(&step, node);
    }
    char *table = table_of(&step);

    for (const char *line = table; *line; line = strchr(line, '\n') + 1, lines++)
        assert_in_range(strcspn(line, "\n"), 1, 80);
    assert_in_range(lines, 4, 24);
    assert_non_null(strstr(table, "1,3,...,1999  n[0-999]"));
    assert_non_null(strstr(table, "unused docker0 on n[0-999]: another node has the same"));
    assert_non_null(strstr(table, "unused spare on n777"));
    assert_non_null(strstr(table, "unused: 986 more"));
    free(table);
}

static void rails_beyond_the_limit_are_not_dropped_in_silence(void **state)
{
    char name[16], subnet[ADDRESS_TEXT_BYTES];

    (void)state;
    for (int count = MAX_RAILS; count <= MAX_RAILS + 1; count++) {
        struct step step = { 0 };

        for (int node = 0; node < 2; node++) {
            for (int rail = 0; rail < count; rail++) {
                snprintf(name, sizeof(name), "eth%d", rail);
                snprintf(subnet, sizeof(subnet), "10.1.%d.%d/24", rail, node + 1);
                interface(name, subnet, 1000);
            }
            step_add_node(&step, node);
        }
        char *table = table_of(&step);

        assert_int_equal(strstr(table, "share more than 64 rails") != NULL, count > MAX_RAILS);
        free(table);
    }
}

static void odd_names_spoil_neither_json_nor_the_terminal(void **state)
{
    struct step step = { 0 };

    (void)state;
    interface("a\033[2J\"%s\\", "10.1.0.1/24", 0);
    interface("b\xff\xfe", "10.2.0.1/24", 0);
    interface("c\xc3\xa9", "10.3.0.1/24", 0);
    step_add_node(&step, 0);
    char *table = table_of(&step);

    assert_non_null(strstr(table, "rail a?[2J\"%s\\: "));
    assert_non_null(strstr(table, "rail b??: "));
    assert_non_null(strstr(table, "rail c\xc3\xa9: "));
    assert_null(strpbrk(table, "\033\xff"));
    free(table);
}

static void names_fold_as_in_slurm(void **state)
{
    static const char *const cases[][2] = {
        { "[\"n1\"]", "n1" },
        { "[\"n08\", \"n09\", \"n10\", \"n12\", \"login\"]", "n[08-10,12],login" },
        { "[\"a1\", \"b2\", \"b3\"]", "a1,b[2-3]" },
        { "[\"n1\", \"n3\", \"n5\", \"n7\", \"n9\", \"n11\", \"n13\"]",
          "n[1,3,5,7,9,11] and 1 more" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        json_t *names = json_loads(cases[i][0], 0, NULL);
        struct error text = { "" };

        names_fold(names, &text);
        assert_string_equal(text.text, cases[i][1]);
        json_decref(names);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_like_nodes_fit_a_screen),
        cmocka_unit_test(rails_beyond_the_limit_are_not_dropped_in_silence),
        cmocka_unit_test(odd_names_spoil_neither_json_nor_the_terminal),
        cmocka_unit_test(names_fold_as_in_slurm),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
