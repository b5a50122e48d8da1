/* Moves the library's descriptors to high numbers, and detects that the program has closed them. */
#include "core/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fault/failure.h"
#include "transport/tcp/tcp.h"

/* Beyond what a loop that closes "all" descriptors usually reaches, and select() can watch. */
enum {
    LOWEST_FD = 1024
};

static struct stat agent_socket;

void descriptors_reserve_standard(void)
{
    int fd;

    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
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

void descriptors_note(void)
{
    fstat(runtime.agent_fd, &agent_socket);
}

bool descriptors_are_own(void)
{
    struct stat status;

    return fstat(runtime.agent_fd, &status) == 0 && status.st_dev == agent_socket.st_dev &&
           status.st_ino == agent_socket.st_ino;
}

bool descriptors_check(void)
{
    if (descriptors_are_own())
        return true;
    runtime.agent_fd = runtime.epoll_fd = -1;
    runtime.fabric = NULL;
    if (runtime.tcp)
        tcp_forget_links(runtime.tcp);
    failure_everywhere(GCOLL_ERR_SYSTEM,
                       "the program of rank %d on %s has closed gcoll's file descriptors; close "
                       "only its own, or close all before the first gcoll call",
                       runtime.rank, node_name_of(runtime.rank));
    return false;
}
