#include <stdlib.h>

#include "config/site.h"
#include "tests/unit/step_fixture.h"

#ifndef EXAMPLE
#define EXAMPLE "etc/gcoll.conf"
#endif

static struct settings settings;
static struct error error;

static int bytes_apply(const char *text, size_t length)
{
    FILE *file = fmemopen((void *)text, length, "r");

    settings_init(&settings);
    int result = site_file_apply(&settings, file, "site.conf", &error);

    fclose(file);
    return result;
}

static void assert_accepted(const char *text)
{
    if (bytes_apply(text, strlen(text)) < 0)
        fail_msg("%s\nis refused: %s", text, error.text);
}

static void assert_refused(const char *text, const char *part)
{
    assert_int_equal(bytes_apply(text, strlen(text)), -1);
    assert_says(&error, part);
}

static void what_people_type_reads_as_the_clean_file(void **state)
{
    static const char *const texts[] = {
        "peer-timeout=5\r\ntransport=ofi:verbs;ofi_rxm\r\n",
        "# old Mac\rpeer-timeout=5\rtransport=ofi:verbs;ofi_rxm\r",
        "\xef\xbb\xbf  peer-timeout=5\n\xef\xbb\xbftransport=ofi:verbs;ofi_rxm",
        "; a\n  # b\n\npeer-timeout = 5 # c\ntransport = ofi:verbs;ofi_rxm ;d\n",
        "peer-timeout=5#c\ntransport=ofi:verbs;ofi_rxm; it's slow\n",
        "peer-timeout=5;\ntransport=ofi:verbs;ofi_rxm;",
        "[ GColl ] # ours\n\tpeer-timeout\t=\t5\t\n    transport : ofi:verbs;ofi_rxm  \n",
        "\u00a0peer-timeout\u00a0=\u00a05\ntransport=ofi:verbs;ofi_rxm\u00a0\n",
        "PEER_TIMEOUT=5s\nTransport=OFI:Verbs;OFI_RXM\n",
        "peer-timeout=\"5\" # \"6\"\ntransport = 'ofi:verbs;ofi_rxm';c\n",
        "peer-timeout=9\nbind=none\npeer-timeout=5\nbind=\ntransport=ofi:verbs;ofi_rxm\n",
    };

    (void)state;
    assert_accepted("peer-timeout=5\ntransport=ofi:verbs;ofi_rxm\n");
    assert_int_equal(settings.peer_timeout_ms, 5000);
    assert_string_equal(settings.transport.provider, "verbs;ofi_rxm");
    struct settings clean = settings;

    for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
        assert_accepted(texts[i]);
        assert_memory_equal(&settings, &clean, sizeof(clean));
    }
}

static void long_lines_are_read_whole(void **state)
{
    static char text[40000];

    (void)state;
    for (int digits = 1; digits < SETTING_TEXT_BYTES - 1; digits++) {
        snprintf(text, sizeof(text), "#%09000d\n%9000stuning=/%0*d #%09000d\nbind=none", 0, "",
                 digits, 7, 0);
        assert_accepted(text);
        assert_int_equal(strlen(settings.tuning), digits + 1);
        assert_int_equal(settings.bind, BIND_NONE);
    }
    snprintf(text, sizeof(text), "#%09000d\ntimeout=1%9000s\n", 0, "0");
    assert_refused(text, "site.conf:2: a value has at most 1023 characters");
}

static void a_path_keeps_its_characters(void **state)
{
    (void)state;
    assert_accepted("tuning = \"/Site/a #1 ; b.json\"\n");
    assert_string_equal(settings.tuning, "/Site/a #1 ; b.json");
    assert_accepted("tuning = big.json\n");
    assert_string_equal(settings.tuning, GCOLL_SYSCONFDIR "/big.json");
}

static void the_first_fault_is_named_with_its_line(void **state)
{
    (void)state;
    assert_refused("\r\n#\r\ntimeot=5\r\nbind=x", "site.conf:3: there is no setting 'timeot'");
    assert_refused("\nbind=x # y\nnonsense\n", "site.conf:2: bind=x is not valid: use auto, none");
    assert_refused("\nnonsense\nbind=x\n", "site.conf:2: write NAME = VALUE");
    assert_refused("rails=a,\n  b\n", "site.conf:2: write NAME = VALUE");
    assert_refused("algorithm=rign", "site.conf:1: algorithm names 'rign', which is unknown");
    assert_refused("[gcoll\n", "site.conf:1: write NAME = VALUE");
    assert_refused("[gpu]\nbind=none\n", "site.conf:2: this line is in the section [gpu]");
    assert_refused("bind=\"none\n", "site.conf:1: put the whole value between");
    assert_refused("rails='a','b'\n", "site.conf:1: put the whole value between");
    assert_int_equal(bytes_apply("\xff\xfe#\0\n\0", 6), -1);
    assert_says(&error, "site.conf:1: this is not plain text; save the file as UTF-8");
}

static void the_plugins_arguments_are_sent_to_plugstack_conf(void **state)
{
    static const char *const texts[] = { "default=on", "Partitions=a",  "exchange=pmix",
                                         "disable=on", "ports=100-200", "default_timeout=3" };

    (void)state;
    for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
        assert_refused(texts[i], "move it to gcoll's line in plugstack.conf");
        assert_int_equal(site_argument_apply(&settings, word_of(texts[i]), &error), 0);
    }
}

static void the_example_shows_every_setting_with_its_built_in_value(void **state)
{
    static char text[8192];
    char line[256];
    FILE *file = fopen(EXAMPLE, "re");

    (void)state;
    assert_non_null(file);
    assert_in_range(fread(text, 1, sizeof(text), file), 1, sizeof(text) - 1);
    fclose(file);
    for (const struct setting *each = setting_table; each < setting_table + SETTING_COUNT; each++) {
        if (!strcmp(each->name, "exchange"))
            continue;
        snprintf(line, sizeof(line), "\n#%s =%s%s\n", each->name, *each->initial ? " " : "",
                 each->initial);
        char *found = strstr(text, line);

        if (found)
            found[1] = ' ';
        else
            fail_msg("etc/gcoll.conf lacks%s", line);
    }
    assert_accepted(text);
}

static void scrambled_files_are_read_or_refused_with_a_line(void **state)
{
    static const char *const pieces[] = { "bind", "tuning", "=",    "=",    ":",    "none", " ",
                                          "\n",   "\r",     "#",    ";",    "\"",   "'",    "[",
                                          "]",    "\t",     "\xef", "\xbb", "\xbf", "gcoll" };
    unsigned seed = 1;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        char text[128] = "", *end = text;

        for (int i = rand_r(&seed) % 12; i >= 0; i--)
            end = stpcpy(end, pieces[rand_r(&seed) % (sizeof(pieces) / sizeof(pieces[0]))]);
        if (bytes_apply(text, strlen(text)) < 0)
            assert_in_range(strtol(error.text + strlen("site.conf:"), NULL, 10), 1, 12);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_people_type_reads_as_the_clean_file),
        cmocka_unit_test(long_lines_are_read_whole),
        cmocka_unit_test(a_path_keeps_its_characters),
        cmocka_unit_test(the_first_fault_is_named_with_its_line),
        cmocka_unit_test(the_plugins_arguments_are_sent_to_plugstack_conf),
        cmocka_unit_test(the_example_shows_every_setting_with_its_built_in_value),
        cmocka_unit_test(scrambled_files_are_read_or_refused_with_a_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
