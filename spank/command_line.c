/* Reads srun's command line from /proc, and finds options and MPI launchers in it. */
#include "spank/command_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool command_line_read(struct command_line *line, const char *path)
{
    FILE *file = fopen(path, "re");
    bool whole = file != NULL;

    *line = (struct command_line){ 0 };
    while (whole) {
        char **words = realloc(line->words, (line->count + 1) * sizeof(*words));
        size_t room = 0;

        if (!(whole = words != NULL))
            break;
        line->words = words;
        words[line->count] = NULL;
        if (getdelim(&words[line->count], &room, '\0', file) < 0) {
            free(words[line->count]);
            words[line->count] = NULL;
            break;
        }
        line->count++;
    }
    if (file)
        fclose(file);
    return whole;
}

const char *command_line_value(const struct command_line *line, int first, int end,
                               const char *name, int shortest)
{
    const char *value = NULL;

    for (int i = first; i < end && i < line->count; i++) {
        const char *word = line->words[i];
        int length = (int)strcspn(word, "=");

        if (length >= shortest && !strncmp(word, name, length))
            value = word[length]          ? word + length + 1
                    : i + 1 < line->count ? line->words[i + 1]
                                          : "";
    }
    return value;
}

/* The value is optional, so it is never a word of its own: -K, -lK0, --kill-on-bad-exit=1. */
bool command_line_kills(const struct command_line *line, int first, int end, bool otherwise)
{
    static const char plain_letters[] = "EHlOQsuvXZ";
    bool kills = otherwise;

    for (int i = first; i < end && i < line->count; i++) {
        const char *word = line->words[i];
        size_t length = strcspn(word, "=");

        if (length > 2 && !strncmp(word, "--kill-on-bad-exit", length))
            kills = strcmp(word + length, "=0") != 0;
        else if (*word == '-' && *(word += 1 + strspn(word + 1, plain_letters)) == 'K')
            kills = strcmp(word, "K0") != 0;
    }
    return kills;
}

static bool program_is_among(const char *path, const char *ends, const char *const *names)
{
    const char *name = basename(path);
    size_t length = strcspn(name, ends);

    for (; *names; names++)
        if (strlen(*names) == length && !strncmp(name, *names, length))
            return true;
    return false;
}

/* Two launchers may have a suffix, as in mpirun.openmpi. A daemon may stand behind a wrapper. */
bool command_line_runs_launcher(const struct command_line *line, int first, int end)
{
    static const char *const suffixed[] = { "mpirun", "mpiexec", NULL };
    static const char *const launchers[] = { "mpirun_rsh", "orterun", "prterun",
                                             "oshrun",     "flux",    NULL };
    static const char *const daemons[] = { "orted",     "prted",    "hydra_pmi_proxy",
                                           "pmi_proxy", "mpispawn", "hydra_bstrap_proxy",
                                           NULL };

    for (int i = first; i < end && i < line->count; i++)
        if (program_is_among(line->words[i], "", daemons) ||
            (i == first && (program_is_among(line->words[i], "", launchers) ||
                            program_is_among(line->words[i], ".", suffixed))))
            return true;
    return false;
}
