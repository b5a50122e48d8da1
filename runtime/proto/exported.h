/* The record of what gcoll set in a task's environment, so that a step started from that task does
 * not mistake those variables for the user's own settings. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* NAME=VALUE items, with spaces between. */
#define EXPORTED_VARIABLE "GCOLL_EXPORTED"

/* Unsets, in this process, each recorded variable that still has its recorded value. */
static inline void exported_forget(void)
{
    const char *record = getenv(EXPORTED_VARIABLE);
    char *copy = record ? strdup(record) : NULL;

    for (char *rest = copy, *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "="), *current = getenv(name);

        if (value && current && !strcmp(current, value))
            unsetenv(name);
    }
    free(copy);
    unsetenv(EXPORTED_VARIABLE);
}

/* Whether the variable is set in this process, and to the value that gcoll gave it. */
static inline bool exported_is_unchanged(const char *name)
{
    const char *item = getenv(EXPORTED_VARIABLE), *value = getenv(name);
    size_t name_length = strlen(name);

    for (size_t length; item && value && *item; item += length + (item[length] == ' ')) {
        length = strcspn(item, " ");
        if (length == name_length + 1 + strlen(value) && !strncmp(item, name, name_length) &&
            item[name_length] == '=' && !strncmp(item + name_length + 1, value, strlen(value)))
            return true;
    }
    return false;
}
