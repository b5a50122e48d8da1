/* The entry point of the `gcoll` command: finds the subcommand and runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "config/typos.h"

static const struct command {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary;
} commands[] = {
    { "run", run_main, "run a program's ranks on this machine, without Slurm" },
    { "plan", plan_main, "show the CPUs, GPUs and NICs that tasks would get" },
    { "bench", bench_main, "time the collectives; start it with srun --gcoll" },
    { "tune", tune_main, "find the fastest algorithms, and write a tuning table; likewise" },
    { "status", status_main,
      "show which call each rank of a running job is in, and who is missing" },
    { "check", check_main, "find the bad ports of a job's nodes; start it with srun --gcoll" },
    { "doctor", doctor_main, "check this machine's set-up, and say how to fix it" },
    { NULL, NULL, NULL },
};

static void usage_print(FILE *stream)
{
    fputs("usage: gcoll COMMAND [OPTION]...\n\n", stream);
    for (const struct command *command = commands; command->name; command++)
        fprintf(stream, "  %-8s %s\n", command->name, command->summary);
    fputs("\n`gcoll COMMAND --help` lists a command's options, and `gcoll --version` names the "
          "release.\n",
          stream);
}

static const struct command *command_find(const char *name)
{
    struct nearest nearest = { .typed = word_of(name) };

    for (const struct command *command = commands; command->name; command++) {
        if (!strcmp(name, command->name))
            return command;
        nearest_consider(&nearest, command->name);
    }
    if (nearest.name)
        cli_fail(EXIT_USAGE, "there is no command '%s'; did you mean %s?", name, nearest.name);
    cli_fail(EXIT_USAGE, "there is no command '%s'; see `gcoll --help`", name);
}

static bool word_asks(const char *word, const char *long_option, const char *short_option)
{
    return !strcmp(word, long_option) || !strcmp(word, long_option + strlen("--")) ||
           !strcmp(word, short_option);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        usage_print(stderr);
        return EXIT_USAGE;
    }
    if (word_asks(argv[1], "--version", "-V") || (argc > 2 && !strcmp(argv[2], "--version")))
        puts("gcoll " PACKAGE_VERSION);
    else if (!word_asks(argv[1], "--help", "-h"))
        return command_find(argv[1])->main(argc - 1, argv + 1);
    else if (argc > 2)
        return command_find(argv[2])->main(2, (char *[]){ argv[2], "--help", NULL });
    else
        usage_print(stdout);
    return EXIT_SUCCESS;
}
