/* The entry point of the `gcoll` command: finds the subcommand and runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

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
    { "doctor", doctor_main, "check this machine's set-up, and say how to fix it" },
    { NULL, NULL, NULL },
};

static void usage_print(FILE *stream)
{
    fputs("usage: gcoll COMMAND [OPTION]...\n\n", stream);
    for (const struct command *command = commands; command->name; command++)
        fprintf(stream, "  %-8s %s\n", command->name, command->summary);
    fputs("\n`gcoll COMMAND --help` lists a command's options.\n", stream);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        usage_print(stderr);
        return EXIT_USAGE;
    }
    for (const struct command *command = commands; command->name; command++)
        if (!strcmp(argv[1], command->name))
            return command->main(argc - 1, argv + 1);
    if (!strcmp(argv[1], "--version"))
        puts("gcoll " PACKAGE_VERSION);
    else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        usage_print(stdout);
    else
        cli_fail(EXIT_USAGE, "there is no command '%s'; see `gcoll --help`", argv[1]);
    return EXIT_SUCCESS;
}
