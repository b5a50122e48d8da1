/* Option parsing, error messages and JSON output, shared by all subcommands. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/duration.h"
#include "config/site.h"
#include "config/typos.h"
#include "proto/forwarded.h"
#include "proto/message.h"
#include "proto/worker.h"

enum {
    MAX_OWN_OPTIONS = 16,
    DAY_MS = 86400000,
    HELP = 1000,
    FIRST_SETTING
};

static bool follows;

void cli_join_step(void)
{
    struct word rank = worker_variable(RANK_VARIABLE);

    follows = rank.start && !word_is(rank, "0");
}

void cli_fail(int status, const char *format, ...)
{
    struct error error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof(error.text), format, arguments);
    va_end(arguments);
    if (!follows || status != EXIT_USAGE)
        fprintf(stderr, "gcoll: %s\n", error.text);
    exit(status);
}

static void options_list(struct option *all, const struct option *own, bool settings)
{
    static char names[SETTING_COUNT][SETTING_VARIABLE_BYTES];

    for (; own->name; own++) {
        *all++ = *own;
        if (!strcmp(own->name, "tasks")) { /* as srun and mpirun call it */
            *all++ = (struct option){ "ntasks", own->has_arg, NULL, own->val };
            *all++ = (struct option){ "np", own->has_arg, NULL, own->val };
        }
    }
    for (int i = 0; settings && i < SETTING_COUNT; i++) {
        snprintf(names[i], sizeof(names[i]), "gcoll-%s", setting_table[i].name);
        *all++ = (struct option){ names[i], (int)setting_table[i].flag, NULL, FIRST_SETTING + i };
        *all++ = (struct option){ setting_table[i].name, (int)setting_table[i].flag, NULL,
                                  FIRST_SETTING + i };
    }
    *all++ = (struct option){ "help", no_argument, NULL, HELP };
    *all = (struct option){ 0 };
}

static _Noreturn void help_print(const char *usage, bool settings)
{
    if (follows)
        exit(EXIT_SUCCESS);
    fputs(usage, stdout);
    if (settings)
        puts("\nSettings, which may also be written as in srun, --gcoll-NAME:");
    for (int i = 0; settings && i < SETTING_COUNT; i++)
        printf("  --%s=%s\n      %s\n", setting_table[i].name, setting_table[i].values,
               setting_table[i].help);
    exit(EXIT_SUCCESS);
}

static void setting_forward(const struct setting *setting, const char *text)
{
    char name[SETTING_VARIABLE_BYTES];
    struct settings parsed;
    struct error error;

    snprintf(name, sizeof(name), "--%s", setting->name);
    if (setting_apply(&parsed, setting, name, text, &error) < 0)
        cli_fail(EXIT_USAGE, "%s", error.text);
    setting_variable(setting, FORWARDED_PREFIX, name);
    setenv(name, text, 1);
    setting_variable(setting, "GCOLL_", name);
    unsetenv(name); /* libgcoll reads some variables itself */
}

/* `next` is the first word after the options, or NULL. */
static void typos_check(const char *last_option, const char *next)
{
    struct error error;

    if (next && detached_value_check(last_option, next, &error) < 0)
        cli_fail(EXIT_USAGE, "%s", error.text);
    for (char **each = environ; *each; each++)
        if (variable_is_misspelt(*each, &error))
            fprintf(stderr, "gcoll: warning: %s\n", error.text);
}

int cli_option(int argc, char **argv, const char *letters, const struct option *own,
               const char *usage, bool settings)
{
    struct option all[MAX_OWN_OPTIONS + 2 * SETTING_COUNT];
    char short_options[32];

    options_list(all, own, settings);
    snprintf(short_options, sizeof(short_options), "+:h%s", letters);
    for (;;) {
        if (optind < argc && !strcmp(argv[optind], "-np") && strchr(letters, 'n'))
            argv[optind] = "-n";
        int option = getopt_long(argc, argv, short_options, all, NULL);

        if (option == -1 && settings)
            typos_check(argv[optind - 1], argv[optind]);
        if (option == HELP || option == 'h')
            help_print(usage, settings);
        /* Within a group of letters, optind still points at the group. */
        if (option == '?' && optopt > 0 && optopt < HELP && !strchr(letters, optopt) &&
            strncmp(argv[optind - 1], "--", 2) != 0)
            cli_fail(EXIT_USAGE, "-%c is not an option; see `gcoll %s --help`", optopt, argv[0]);
        if (option == ':' || option == '?')
            cli_fail(EXIT_USAGE, "%s %s; see `gcoll %s --help`", argv[optind - 1],
                     option == ':' ? "needs a value" : "is not an option", argv[0]);
        if (option < FIRST_SETTING)
            return option;
        setting_forward(&setting_table[option - FIRST_SETTING], optarg ? optarg : "on");
    }
}

long cli_number(const char *flag, const char *text, long min, long max)
{
    long number;

    if (!word_to_number(word_of(text), max, &number) || number < min)
        cli_fail(EXIT_USAGE, "%s %s is not valid: use a number from %ld to %ld", flag, text, min,
                 max);
    return number;
}

long cli_seconds(const char *flag, const char *text)
{
    uint32_t ms;

    if (!duration_parse(text, &ms) || ms == 0 || ms > DAY_MS)
        cli_fail(EXIT_USAGE, "%s %s is not valid: use a time of up to a day, such as 30 or 2m",
                 flag, text);
    return (ms + 999) / 1000;
}

void cli_settings_load(struct settings *settings)
{
    struct error error;

    if (site_settings_load(settings, "", &error) < 0)
        cli_fail(EXIT_USAGE, "%s", error.text);
}

void cli_print_json(json_t *json)
{
    if (json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) < 0 || puts("") < 0 ||
        fflush(stdout) != 0)
        cli_fail(EXIT_FAILURE, "cannot write the result");
    json_decref(json);
}
