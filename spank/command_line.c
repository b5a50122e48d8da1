/* Reads srun's command line from /proc, and finds options and MPI launchers in it. */
#include "spank/command_line.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool command_line_read(struct command_line *line, const char *path)
{
    FILE *file = fopen(path, "re");
    char **words = NULL;

    *line = (struct command_line){ 0 };
    for (; file && (words = realloc(line->words, (line->count + 1) * sizeof(*words)));
         line->count++) {
        line->words = words;
        words[line->count] = NULL;
        if (getdelim(&words[line->count], &(size_t){ 0 }, '\0', file) < 0) {
            free(words[line->count]);
            words[line->count] = NULL;
            break;
        }
    }
    if (file)
        fclose(file);
    return words != NULL;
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

bool name_is_among(const char *name, const char *ends, const char *names)
{
    char spaced[32];
    int length = snprintf(spaced, sizeof(spaced), " %.*s ", (int)strcspn(name, ends), name);

    return length < (int)sizeof(spaced) && !strchr(name, ' ') && strstr(names, spaced);
}

/* Two launchers may have a suffix, as in mpirun.openmpi. A daemon may stand behind a wrapper. */
bool command_line_runs_launcher(const struct command_line *line, int first, int end)
{
    for (int i = first; i < end && i < line->count; i++) {
        const char *name = basename(line->words[i]);

        if (name_is_among(name, "",
                          " orted prted hydra_pmi_proxy pmi_proxy mpispawn hydra_bstrap_proxy ") ||
            (i == first && (name_is_among(name, "", " mpirun_rsh orterun prterun oshrun flux ") ||
                            name_is_among(name, ".", " mpirun mpiexec "))))
            return true;
    }
    return false;
}
