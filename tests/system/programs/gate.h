/* Files in the working directory, by which ranks and tests wait for each other without gcoll. */
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "check.h"

static inline void gate_open(const char *name)
{
    int fd = open(name, O_WRONLY | O_CREAT, 0644);

    CHECK(fd >= 0);
    close(fd);
}

static inline int gate_opens_within(const char *name, int milliseconds)
{
    for (; access(name, F_OK) != 0; milliseconds -= 5, usleep(5000))
        if (milliseconds <= 0)
            return 0;
    return 1;
}

static inline void gate_await(const char *name)
{
    CHECK(gate_opens_within(name, 40000));
}
