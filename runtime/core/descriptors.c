/* Moves the library's descriptors to high numbers, and fills the lowest. */
#include "core/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* Beyond what a loop that closes "all" descriptors usually reaches, and select() can watch. */
enum {
    LOWEST_FD = 1024
};

bool descriptors_reserve_standard(void)
{
    int fd;

    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd < 0)
        return errno != EMFILE;
    close(fd);
    return true;
}

int descriptor_move_up(int fd)
{
    struct rlimit limit;

    if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return fd;
    int lowest = limit.rlim_cur / 2 < LOWEST_FD ? (int)(limit.rlim_cur / 2) : LOWEST_FD;
    int moved = fd < lowest ? fcntl(fd, F_DUPFD_CLOEXEC, lowest) : -1;

    if (moved < 0)
        return fd;
    close(fd);
    return moved;
}
