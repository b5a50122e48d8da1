/* For the test programs, which end at their first surprise. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <gcoll.h>

static inline void check_at(int holds, const char *what, const char *file, int line)
{
    if (!holds) {
        dprintf(STDERR_FILENO, "%s:%d: %s does not hold; last error: %s\n", file, line, what,
                gcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

#define CHECK(condition) check_at(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == GCOLL_OK)

static inline gcoll_comm *comm_named(const char *name)
{
    gcoll_comm *comm = NULL;

    OK(gcoll_comm_get(name, &comm));
    return comm;
}

static inline void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    if (!memory)
        abort();
    return memory;
}
