/* srun's own command line, for what SPANK does not tell a plugin. */
#pragma once

#include <stdbool.h>

struct command_line {
    char **words; /* ends with NULL */
    int count;
};

/* Reads NUL-separated words from a file in /proc. False if the file cannot be read. */
bool command_line_read(struct command_line *line, const char *path);

/* The value of the last such option among the words from `first` to before `end`; NULL if there is
 * none. An abbreviation counts from `shortest` letters on. */
const char *command_line_value(const struct command_line *line, int first, int end,
                               const char *name, int shortest);

/* Whether srun's options from `first` to before `end` switch --kill-on-bad-exit on; `otherwise` if
 * they do not name it. */
bool command_line_kills(const struct command_line *line, int first, int end, bool otherwise);

/* Whether `name`, up to the first of the characters `ends`, is in `names`, which has a space before
 * and after each. */
bool name_is_among(const char *name, const char *ends, const char *names);

/* Whether the command from `first` to before `end` is an MPI launcher, or starts the daemons of
 * one.
 */
bool command_line_runs_launcher(const struct command_line *line, int first, int end);
