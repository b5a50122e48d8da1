/* Closes a descriptor on an error path without losing errno. */
#pragma once

#include <errno.h>
#include <unistd.h>

/* Closes a descriptor after a call on it has failed. Returns -1, with that call's errno. */
static inline int close_failing(int fd)
{
    int cause = errno;

    close(fd);
    errno = cause;
    return -1;
}
