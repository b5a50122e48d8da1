/* The subcommands of `gcoll`, and the helpers that they share. Each subcommand gets the arguments
 * from its own name on. */
#pragma once

#include <getopt.h>
#include <jansson.h>

#include "config/settings.h"

enum {
    EXIT_USAGE = 2
};

int run_main(int argc, char **argv);
int bench_main(int argc, char **argv);
int tune_main(int argc, char **argv);
int status_main(int argc, char **argv);
int plan_main(int argc, char **argv);
int check_main(int argc, char **argv);
int doctor_main(int argc, char **argv);

/* Prints the message on standard error, and exits. */
_Noreturn void cli_fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For a command that every rank runs: only rank 0 prints help, or a mistake in the options. */
void cli_join_step(void);

/* Like getopt_long(), but stops at the first operand, and handles --help and mistakes itself. With
 * `settings`, also takes the settings' flags, with or without "gcoll-", and puts them into the
 * environment. */
int cli_option(int argc, char **argv, const char *letters, const struct option *own,
               const char *usage, bool settings);

long cli_number(const char *flag, const char *text, long min, long max);

/* A time such as 30, 2m or 00:02:00, rounded up to seconds. */
long cli_seconds(const char *flag, const char *text);

/* Loads the settings from every source, as a step would get them. */
void cli_settings_load(struct settings *settings);

/* Prints the JSON on standard output, and frees it. */
void cli_print_json(json_t *json);
