/* Removes from the environment the variables that gcoll set for an enclosing step. */
#include "proto/exported.h"

#include <stdlib.h>
#include <string.h>

void exported_forget(void)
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
