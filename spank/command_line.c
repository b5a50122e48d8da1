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
