#include "step/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FIRST_FD = 3,
    MAX_FDS = 8,
    MAX_SWEPT_FDS = 65536
};

static void descriptors_close_from(int first)
{
    struct rlimit limit;

#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t fd = first; fd < limit.rlim_cur && fd < MAX_SWEPT_FDS; fd++)
        close((int)fd);
}

/* `*report` ends up just above the others, and closes at exec. */
static int descriptors_arrange(const int *fds, int count, int *report, enum spawn_kind kind)
{
    int moved[MAX_FDS + 1], end = FIRST_FD + count;

    /* First out of the way, so that none is overwritten before it is placed. */
    for (int i = 0; i <= count; i++)
        if ((moved[i] = fcntl(i < count ? fds[i] : *report, F_DUPFD_CLOEXEC, end + 1)) < 0)
            return -1;
    *report = moved[count];
    int null = open("/dev/null", O_RDWR);

    for (int fd = 0; fd < (kind == SPAWN_DETACHED ? 3 : 2); fd++)
        dup2(null, fd);
    for (int i = 0; i < count; i++)
        dup2(moved[i], FIRST_FD + i);
    *report = dup3(*report, end, O_CLOEXEC);
    descriptors_close_from(end + 1);
    return 0;
}

static _Noreturn void child_run(const char *path, char *const *environment, const int *fds,
                                int fd_count, int report, enum spawn_kind kind)
{
    char *arguments[] = { (char *)path, NULL };
    pid_t grandchild = 0;
    sigset_t none;

    if (kind == SPAWN_CHILD)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else if ((grandchild = fork()) > 0)
        _exit(0);
    else
        setsid();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (grandchild == 0 && descriptors_arrange(fds, fd_count, &report, kind) == 0)
        execve(path, arguments, environment);
    int cause = errno;

    _exit(write(report, &cause, sizeof(cause)) < 0 ? 126 : 127);
}

pid_t spawn(const char *path, char *const *environment, const int *fds, int fd_count,
            enum spawn_kind kind)
{
    int report[2], cause = 0;

    if (pipe2(report, O_CLOEXEC) < 0)
        return -1;
    pid_t pid = fork();

    if (pid == 0)
        child_run(path, environment, fds, fd_count, report[1], kind);
    if (pid < 0)
        cause = errno;
    close(report[1]);
    while (read(report[0], &cause, sizeof(cause)) < 0 && errno == EINTR)
        continue;
    close(report[0]);
    if (pid > 0 && (cause || kind == SPAWN_DETACHED))
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    errno = cause;
    return cause ? -1 : kind == SPAWN_DETACHED ? 0 : pid;
}
