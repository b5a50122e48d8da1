/* Tries programs and libraries in a child process with a time limit, since they may hang or
 * crash. */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "util/clock.h"

enum {
    PATIENCE_SECONDS = 4,
    STATUS_ABSENT = 113 /* not 127, with which a program ends that lacks a library */
};

/* Returns the child's exit status. */
typedef int child_work_f(const char *name);

static int version_print(const char *program)
{
    execlp(program, program, "--version", (char *)NULL);
    int cause = errno;

    dprintf(STDERR_FILENO, "%s", strerror(cause));
    /* A closed folder on PATH gives EACCES. */
    return cause == ENOENT || cause == EACCES ? STATUS_ABSENT : EXIT_FAILURE;
}

static int libraries_print(const char *program)
{
    setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
    return version_print(program);
}

static int library_open(const char *name)
{
    if (dlopen(name, RTLD_LAZY))
        return EXIT_SUCCESS;
    dprintf(STDERR_FILENO, "%s", dlerror());
    return EXIT_FAILURE;
}

/* A child that is stuck in the kernel cannot be waited for even after SIGKILL, so it is left. */
static bool child_await(pid_t pid, int *status)
{
    int64_t deadline_ms = clock_ms() + PATIENCE_SECONDS * 1000;

    while (waitpid(pid, status, WNOHANG) != pid) {
        if (clock_ms() > deadline_ms) {
            kill(-pid, SIGKILL);
            return false;
        }
        poll(NULL, 0, 1);
    }
    return true;
}

static enum outcome child_run(child_work_f *work, const char *name, struct output *output)
{
    int fd = memfd_create("output", MFD_CLOEXEC), status = 0;
    pid_t pid = fd < 0 ? -1 : fork();
    enum outcome outcome = OUTCOME_FAILED;

    if (pid == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
        _exit(work(name));
    }
    *output = (struct output){ "" };
    if (pid < 0)
        snprintf(output->text, sizeof(output->text), "%s", strerror(errno));
    else if (!child_await(pid, &status))
        snprintf(output->text, sizeof(output->text), "no answer in %d seconds", PATIENCE_SECONDS);
    else if (WIFSIGNALED(status))
        snprintf(output->text, sizeof(output->text), "%s", strsignal(WTERMSIG(status)));
    else if (pread(fd, output->text, sizeof(output->text) - 1, 0) >= 0)
        outcome = WEXITSTATUS(status) == 0               ? OUTCOME_DONE
                  : WEXITSTATUS(status) == STATUS_ABSENT ? OUTCOME_ABSENT
                                                         : OUTCOME_FAILED;
    struct word said = word_of(output->text);

    output->text[said.start - output->text + said.length] = '\0';
    if (fd >= 0)
        close(fd);
    return outcome;
}

enum outcome program_version(const char *program, struct output *output)
{
    return child_run(version_print, program, output);
}

enum outcome program_libraries(const char *program, struct output *output)
{
    return child_run(libraries_print, program, output);
}

bool library_loads(const char *name, struct output *output)
{
    return child_run(library_open, name, output) == OUTCOME_DONE;
}
