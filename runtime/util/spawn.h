/* Starts one of gcoll's own programs. Safe in the child of a threaded process. */
#pragma once

#include <sys/types.h>

enum spawn_kind {
    SPAWN_CHILD,    /* keeps standard error, and is killed if the calling thread ends */
    SPAWN_DETACHED, /* nobody's child, in a session of its own, with no standard streams */
};

/* The program gets `fds` as its descriptors from 3 on, and no others. Returns its process ID, or 0
 * if it is detached; or -1 with errno if it could not be run. */
pid_t spawn(const char *path, char *const *environment, const int *fds, int fd_count,
            enum spawn_kind kind);
