#pragma once

#include <errno.h>
#include <unistd.h>

/* Gives up a descriptor after a call on it has failed: returns -1, with that call's errno. */
static inline int close_failing(int fd)
{
    int cause = errno;

    close(fd);
    errno = cause;
    return -1;
}
