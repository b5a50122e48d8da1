/* The main function of `gcoll doctor`: runs the checks, and prints their findings as text or
 * JSON. */
#include "cli/doctor/doctor.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

enum {
    ESCAPED_BYTES = 4 * ERROR_TEXT_BYTES
};

static const char usage[] =
    "usage: gcoll doctor [--json]\n\n"
    "Checks this machine's set-up, and gives a fix for each finding. The exit status is 1 if\n"
    "there is a problem. To check and compare compute nodes: srun -N4 gcoll doctor\n\n"
    "  --json   print JSON; in a step of several tasks, a line for each finding\n";

static struct {
    const char *own_node, *node; /* the second is what the findings are about */
    bool in_step, json;
    bool describes;   /* for the step's first task, in place of any finding */
    json_t *findings; /* unless they are printed as they come */
    int problems;
} report;

/* Leaves printable ASCII only, so that no name can forge a line or steer the terminal. */
static const char *escaped(const char *text, char buffer[ESCAPED_BYTES])
{
    char *end = buffer;

    for (; *text && end < buffer + ESCAPED_BYTES - 5; text++) {
        unsigned char c = (unsigned char)*text;

        if (c < ' ' || c > '~' || c == '\\')
            end += sprintf(end, "\\x%02x", c);
        else
            *end++ = (char)c;
    }
    *end = '\0';
    return buffer;
}

/* A path need not be UTF-8, but JSON must. */
static json_t *json_text(const char *text)
{
    char buffer[ESCAPED_BYTES];
    json_t *json = text ? json_string(text) : json_null();

    return json || !text ? json : json_string(escaped(text, buffer));
}

static void line_print(const char *level, const char *check, const char *text)
{
    char buffer[ESCAPED_BYTES];

    if (report.in_step)
        printf("%s: ", escaped(report.node, buffer));
    printf("%-8s %-10s %s\n", level, check, escaped(text, buffer));
}

void finding_node_set(const char *node)
{
    report.node = node ? node : report.own_node;
}

void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
{
    static const char *const levels[] = { "ok", "note", "problem" };
    char text[ERROR_TEXT_BYTES];
    va_list arguments;

    if (report.describes)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    report.problems += level == LEVEL_PROBLEM;
    if (!report.json) {
        line_print(levels[level], check, text);
        if (fix)
            line_print("", "  fix:", fix);
        return;
    }
    json_t *finding =
        json_pack("{s:o, s:s, s:s, s:o, s:o}", "node", json_text(report.node), "check", check,
                  "level", levels[level], "text", json_text(text), "fix", json_text(fix));

    if (report.findings) {
        json_array_append(report.findings, finding);
    } else {
        json_dumpf(finding, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
    }
    json_decref(finding);
}

void finding_add_error(const char *check, const char *place, const struct error *error)
{
    const char *advice = strstr(error->text, "; "), *offer = strstr(error->text, ": use ");

    if (offer && (!advice || offer < advice))
        advice = offer;
    finding_add(check, LEVEL_PROBLEM, advice ? advice + 2 : "correct it, or remove it", "%s%s%.*s",
                place, *place ? ": " : "", advice ? (int)(advice - error->text) : ERROR_TEXT_BYTES,
                error->text);
}

static void checks_run(void)
{
    static struct slurm slurm;
    struct settings settings;

    settings_init(&settings);
    site_file_check(&settings);
    bool has_slurm = slurm_check(&slurm);

    if (has_slurm)
        plugstack_check(&slurm, &settings);
    variables_check(&settings);
    if (report.describes) {
        node_describe(report.node, &slurm, &settings);
        return;
    }
    helpers_check(has_slurm);
    if (has_slurm)
        pmix_check(&slurm, &settings);
    tuning_check(&settings);
    subnets_check(&settings);
    expected_rails_check(&settings, report.in_step);
    limits_check(rdma_check(&settings));
    gpus_check();
    step_check();
}

int doctor_main(int argc, char **argv)
{
    static const struct option own[] = { { "json", no_argument, NULL, 'j' },
                                         { "describe", no_argument, NULL, 'd' },
                                         { 0 } };
    static char host[NODE_NAME_BYTES];
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS"), *node = getenv("SLURMD_NODENAME");

    for (int option; (option = cli_option(argc, argv, "", own, usage, false)) != -1;)
        *(option == 'j' ? &report.json : &report.describes) = true;
    if (optind < argc)
        cli_fail(EXIT_USAGE, "%s is not an option; see `gcoll doctor --help`", argv[optind]);
    gethostname(host, sizeof(host) - 1);
    report.in_step = node != NULL;
    if (node)
        text_copy(host, sizeof(host), node);
    report.node = report.own_node = host;
    /* srun keeps only short lines whole, so the documents of several tasks would be mixed up. */
    if (report.json && !(node && tasks && strcmp(tasks, "1") != 0))
        report.findings = json_array();
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGCHLD, SIG_DFL);
    checks_run();
    if (report.findings)
        cli_print_json(json_pack("{s:s, s:i, s:o}", "release", PACKAGE_VERSION, "problems",
                                 report.problems, "findings", report.findings));
    if (ferror(stdout))
        cli_fail(EXIT_FAILURE, "cannot write the result");
    return report.problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
