/* The main function of `gcoll status`: parses the job's name, gathers snapshots, and prints. */
#include "cli/status/status.h"

#include <stdlib.h>
#include <string.h>

#include "cli/stacks/stacks.h"

static const char usage[] =
    "usage: gcoll status [--stacks] [--json] [--timeout=SECONDS] [JOB[.STEP]]\n\n"
    "Shows which call each rank of one of your jobs is in, for how long, and who is\n"
    "missing. Without a job, it shows your steps on this machine, or else your jobs.\n\n"
    "  --stacks           also where each rank is in its program, with the odd rank first\n"
    "  --json\n"
    "  --timeout=SECONDS  how long the nodes may take to answer; 20 by default\n";

enum {
    DEFAULT_TIMEOUT_SECONDS = 20,
    JOB_NAME_BYTES = 32
};

/* A component of a heterogeneous job or step stands for the whole, because all are one world. */
static bool component_drop(struct word *word)
{
    struct word component = *word;
    long number;

    word_split(&component, '+', word);
    return !component.start || word_to_number(component, UINT32_MAX, &number);
}

/* A job is a number, with _INDEX in an array. */
static void operand_parse(const char *operand, char job[JOB_NAME_BYTES], long *step)
{
    struct word step_text = word_of(operand), job_text, index, number_text;
    long number;

    word_split(&step_text, '.', &job_text);
    bool valid = component_drop(&job_text) && component_drop(&step_text);

    snprintf(job, JOB_NAME_BYTES, "%.*s", job_text.length, job_text.start);
    index = job_text;
    word_split(&index, '_', &number_text);
    if (valid && (word_is(step_text, "batch") || word_is(step_text, "extern") ||
                  word_is(step_text, "interactive")))
        cli_fail(EXIT_USAGE, "step '%s' has no ranks; write JOB or JOB.STEP, with a step's number",
                 operand);
    if (!valid || !word_to_number(number_text, UINT32_MAX, &number) ||
        (index.start && !word_to_number(index, UINT32_MAX, &number)) ||
        (step_text.start && !word_to_number(step_text, UINT32_MAX, step)))
        cli_fail(EXIT_USAGE, "'%s' names no job; write JOB or JOB.STEP, as `squeue -s` shows them",
                 operand);
}

static void snapshots_gather(const char *job, bool for_asker, struct question question,
                             json_t *snapshots)
{
    if (job[0] && !for_asker) {
        status_ask_job(job, question, snapshots);
        return;
    }
    status_ask_here(job[0] ? strtol(job, NULL, 10) : ANY, question.step, snapshots);
    if (json_array_size(snapshots) == 0 && !for_asker)
        status_ask_own_jobs(question, snapshots);
    else if (question.stacks)
        stacks_gather(snapshots, question.timeout_seconds);
}

int status_main(int argc, char **argv)
{
    static const struct option own[] = { { "json", no_argument, NULL, 'j' },
                                         { "timeout", required_argument, NULL, 't' },
                                         { "stacks", no_argument, NULL, 'k' },
                                         { "snapshots", no_argument, NULL, 's' },
                                         { 0 } };
    bool as_json = false, for_asker = false;
    char job[JOB_NAME_BYTES] = "";
    struct question question = { .step = ANY, .timeout_seconds = DEFAULT_TIMEOUT_SECONDS };
    json_t *snapshots = json_array();

    for (int option;
         (option = cli_option(argc, argv, "", own, usage, false)) >= 0 || optind < argc;) {
        if (option < 0 && job[0])
            cli_fail(EXIT_USAGE, "give one job; see `gcoll status --help`");
        if (option < 0)
            operand_parse(argv[optind++], job, &question.step);
        if (option == 't')
            question.timeout_seconds = (int)cli_seconds("--timeout", optarg);
        as_json |= option == 'j';
        question.stacks |= option == 'k';
        for_asker |= option == 's';
    }
    snapshots_gather(job, for_asker, question, snapshots);
    if (for_asker) {
        json_dumpf(snapshots, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
        json_decref(snapshots);
        return puts("") < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    if (json_array_size(snapshots) == 0 && !job[0])
        cli_fail(EXIT_FAILURE, "this machine has no running step of yours that uses gcoll, and "
                               "none was found in Slurm's queue; `squeue -s` lists the steps");
    if (json_array_size(snapshots) == 0)
        cli_fail(EXIT_FAILURE, "job %s has no %s that uses gcoll; `squeue -s` lists the steps", job,
                 question.step == ANY ? "running step of yours" : "such step");
    json_t *report = status_report(snapshots);

    json_decref(snapshots);
    if (as_json) {
        cli_print_json(report);
    } else {
        status_print(report, stdout);
        json_decref(report);
    }
    return EXIT_SUCCESS;
}
