/* Starts a program with vfork() and execve(). A pipe brings a failure's errno to the parent. */
#include "util/spawn.h"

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

struct child {
    const char *path;
    char *const *environment;
    const int *fds;
    int fd_count, report;
    enum spawn_kind kind;
};

static _Noreturn void child_fail(int report)
{
    int cause = errno;

    _exit(write(report, &cause, sizeof(cause)) < 0 ? 126 : 127);
}

/* A handler of the parent's would run on the parent's memory. */
static void signals_release(void)
{
    struct sigaction action;
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN)
            sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void child_exec(const struct child *child)
{
    char *arguments[] = { (char *)child->path, NULL };
    int report = child->report;

    if (child->kind == SPAWN_CHILD)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        setsid();
    signals_release();
    if (descriptors_arrange(child->fds, child->fd_count, &report, child->kind) == 0)
        execve(child->path, arguments, child->environment);
    child_fail(report);
}

/* Uses vfork(): with fork(), copying srun's and slurmstepd's memory is a fifth of what gcoll adds
 * to a short launch, and posix_spawn() can set no death signal. So `run` shares this memory, and
 * only makes system calls. */
static __attribute__((noinline)) pid_t child_start(void (*run)(const struct child *),
                                                   const struct child *child)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();

    if (pid == 0)
        run(child);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    return pid;
}

static _Noreturn void child_detach(const struct child *child)
{
    if (child_start(child_exec, child) < 0)
        child_fail(child->report);
    _exit(0);
}

pid_t spawn(const char *path, char *const *environment, const int *fds, int fd_count,
            enum spawn_kind kind)
{
    int report[2], cause = 0;
    sigset_t all, before;

    if (pipe2(report, O_CLOEXEC) < 0)
        return -1;
    const struct child child = { path, environment, fds, fd_count, report[1], kind };

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = child_start(kind == SPAWN_CHILD ? child_exec : child_detach, &child);

    if (pid < 0)
        cause = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);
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
