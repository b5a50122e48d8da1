/* gcoll-task: takes one task through the launch, as the user, in the task's own cgroup. A node's
 * first task also starts the agent. */
#include <errno.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/task/resolve.h"
#include "launch/task/withdrawal.h"
#include "proto/profile.h"
#include "topo/gpu_visible.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/sealed.h"
#include "util/spawn.h"

/* The agent enforces the launch's deadline, and knows the cause. This later deadline is in case
 * the agent cannot. */
enum {
    BACKSTOP_SECONDS = 5
};

/* Static for the sake of backstop_passed(). */
static struct agent_args agent_args;

/* NOLINTBEGIN(bugprone-signal-handler): see backstop_passed(). */
static int launch_fail(const char *cause)
{
    if (*cause)
        launch_failure_print(&agent_args.task, cause);
    return EXIT_FAILURE;
}

/* For failures that cannot be reported to the agent. */
static int launch_fail_on_node(const char *cause)
{
    struct error error;

    error_format(&error, "on node %s, %s", agent_args.task.node, cause);
    return launch_fail(task_speaks_for_node(&agent_args.task) ? error.text : "");
}

/* The code that this handler interrupts never resumes, and holds no lock that printing needs. */
static void backstop_passed(int signal_number)
{
    (void)signal_number;
    _exit(launch_fail_on_node("the launch is past its deadline, and the gcoll-agent or the PMIx "
                              "server does not answer; check the node"));
}
/* NOLINTEND(bugprone-signal-handler) */

static void backstop_set(void)
{
    signal(SIGALRM, backstop_passed);
    alarm(agent_args.settings.timeout_ms / 1000 + BACKSTOP_SECONDS);
}

static bool descriptor_is_at(int fd, const char *path)
{
    struct stat open, named;

    return fstat(fd, &open) == 0 && stat(path, &named) == 0 && open.st_dev == named.st_dev &&
           open.st_ino == named.st_ino;
}

/* Standard error stands in if there is no path, or after a failure, which ends the launch. */
static int output_open(const char *setting, const char *path, struct stat *status)
{
    /* Opened anew, it would lose what the program and its predecessors write there. */
    if (descriptor_is_at(STDERR_FILENO, path))
        return STDERR_FILENO;
    /* This process has /dev/null for that. */
    if (descriptor_is_at(STDOUT_FILENO, path) && strcmp(path, "/dev/null") != 0) {
        error_format(&agent_args.problem,
                     "gcoll cannot write to the task's standard output; give --gcoll-%s a file, or "
                     "/dev/stderr",
                     setting);
        return STDERR_FILENO;
    }
    /* A FIFO that nobody reads would hold the launch up. */
    int fd = *path ? open(path, O_WRONLY | O_CREAT | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, 0666) : -1;

    if (fd >= 0 && fcntl(fd, F_SETFL, 0) == 0 && fstat(fd, status) == 0)
        return fd;
    if (*path)
        error_format(&agent_args.problem,
                     "cannot write %.400s (%s); give --gcoll-%s a file that you can write on %s",
                     path, strerror(errno), setting, agent_args.task.node);
    return STDERR_FILENO;
}

/* Opens the files of the profile and the trace, so that a bad one is refused before the program
 * runs. They are emptied now, or a step that Slurm kills would leave an earlier step's there. */
static void outputs_open(int fds[2])
{
    const struct settings *settings = &agent_args.settings;
    bool has_file = strcmp(settings->profile, PROFILE_TO_STDERR) != 0;
    struct stat files[2] = { { 0 } };

    fds[0] = output_open("profile", has_file ? settings->profile : "", &files[0]);
    fds[1] = output_open("trace", settings->trace, &files[1]);
    if (S_ISREG(files[0].st_mode) && files[0].st_dev == files[1].st_dev &&
        files[0].st_ino == files[1].st_ino)
        error_format(&agent_args.problem,
                     "--gcoll-profile and --gcoll-trace both name %.400s; give each its own file",
                     settings->trace);
    for (int i = 0; i < 2 && !agent_args.problem.text[0]; i++)
        if (S_ISREG(files[i].st_mode) && ftruncate(fds[i], 0) < 0)
            error_format(&agent_args.problem, "cannot empty %.400s (%s); name another file",
                         i ? settings->trace : settings->profile, strerror(errno));
}

static int agent_start(struct error *error)
{
    int fds[] = { -1, AGENT_LISTENER_FD, AGENT_CONTROL_SOCKET_FD, STDERR_FILENO, -1, -1 };
    bool writes = agent_args.task.rank == 0 && agent_args_have_profile(&agent_args);
    /* srun waits for whoever holds a task's output, so the agent gets it only to write there. */
    int count = writes ? 6 : agent_args.settings.log > LEVEL_WARN ? 4 : 3;

    if (writes)
        outputs_open(&fds[PROFILE_FD - AGENT_ARGS_FD]);
    fds[0] = sealed_create("gcoll-agent-args", &agent_args, sizeof(agent_args));
    if (fds[0] < 0 ||
        spawn(GCOLL_LIBEXECDIR "/gcoll-agent", environ, fds, count, SPAWN_DETACHED) < 0)
        return error_set(error,
                         "cannot run " GCOLL_LIBEXECDIR "/gcoll-agent (%s); install gcoll there",
                         strerror(errno));
    for (int i = 0; i < 3; i++)
        close(fds[i]);
    return 0;
}

static int hello_send(int agent_fd)
{
    struct task_hello hello = { agent_args.task.rank, agent_args.task.local, (uint32_t)getppid(),
                                .command = agent_args.task.command };
    int policy = MPOL_DEFAULT;
    struct bytes bytes;
    FILE *stream = bytes_open(&bytes);

    if (!stream)
        return -1;
    sched_getaffinity(0, sizeof(hello.cpus), (cpu_set_t *)hello.cpus);
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    hello.has_memory_policy = policy != MPOL_DEFAULT || getenv("SLURM_MEM_BIND_TYPE");
    hello.has_only_terminal =
        agent_args.task.job && agent_args.task.rank == 0 && isatty(STDERR_FILENO);
    hello.gpu_count = gpu_visible_list("", environ, hello.gpus);
    fwrite(&hello, sizeof(hello), 1, stream);
    for (char **entry = environ; *entry; entry++)
        fwrite(*entry, strlen(*entry) + 1, 1, stream);
    int fd = bytes_seal("gcoll-hello", stream, &bytes);

    return fd < 0 ? -1
                  : message_hand_over(agent_fd, &(struct message){ .kind = MESSAGE_TASK_HELLO },
                                      &fd, 1);
}

/* gcoll-pmix talks to the agent over the task's connection, and reports its own failures there. */
static void pmix_join(int agent_fd, bool skips_home)
{
    struct message failure = { .kind = MESSAGE_LAUNCH_FAILED };
    int status = 0;

    /* gcoll-pmix needs no topology, and finding one would take longer than all the rest. */
    setenv("HWLOC_SYNTHETIC", "pu:1", 1);
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    setenv("PMIX_MCA_gds", "hash", 1);
    /* libpmix would look there for its files, in every task. */
    if (skips_home)
        setenv("HOME", "/", 1);
    pid_t pid = spawn(GCOLL_LIBEXECDIR "/gcoll-pmix", environ, &agent_fd, 1, SPAWN_CHILD);

    if (pid < 0)
        snprintf(failure.text, sizeof(failure.text),
                 "cannot run " GCOLL_LIBEXECDIR "/gcoll-pmix: %s", strerror(errno));
    else if (waitpid(pid, &status, 0) == pid && status != 0)
        snprintf(failure.text, sizeof(failure.text),
                 "gcoll-pmix ended with wait status %d; check that libpmix is installed there",
                 status);
    if (failure.text[0])
        message_send(agent_fd, &failure, NULL, 0);
    message_send(agent_fd, &(struct message){ .kind = MESSAGE_TASK_EXCHANGED }, NULL, 0);
}

static int plan_await(int agent_fd)
{
    struct descriptors descriptors;
    struct message message;
    struct bytes output;

    while (message_receive(agent_fd, &message, &descriptors, INT32_MAX) > 0) {
        if (message.kind == MESSAGE_LAUNCH_FAILED || message.kind == MESSAGE_REFUSAL)
            return launch_fail(message.text);
        if (message.kind == MESSAGE_TASK_JOIN_PMIX)
            pmix_join(agent_fd, message.code);
        if (message.kind != MESSAGE_TASK_PLAN || descriptors.count == 0)
            continue;
        alarm(0);
        /* Warnings are only for steps that asked for gcoll, or for a report. */
        if (descriptors.count > 1 && (!agent_args.task.unasked || agent_args.settings.report) &&
            sealed_map(descriptors.fds[1], 1, &output) == 0)
            fwrite(output.data, 1, output.size, stderr);
        return message_hand_over(PLAN_FD, &message, descriptors.fds, 1) < 0 ? EXIT_FAILURE
                                                                            : EXIT_SUCCESS;
    }
    return launch_fail_on_node("the gcoll-agent died during the launch; look in that node's logs");
}

int main(void)
{
    const struct task_args *args = &agent_args.task;
    struct error error;

    agent_args.started_ns = clock_ns();
    if (pread(TASK_ARGS_FD, &agent_args.task, sizeof(agent_args.task), 0) !=
            sizeof(agent_args.task) ||
        strcmp(args->release, PACKAGE_VERSION) != 0)
        return launch_fail("gcoll-task " PACKAGE_VERSION
                           " must be started by the plugin of the same "
                           "release; install both together");
    agent_args_resolve(&agent_args);
    backstop_set();
    signal(SIGCHLD, SIG_DFL);
    if (args->local == 0 && agent_start(&error) < 0) {
        withdrawal_send(args, environ, error.text);
        return launch_fail_on_node(error.text);
    }
    int agent_fd = agent_socket_connect(args->agent);

    /* If the agent has gone or refused, the wait below says so. */
    if (agent_fd >= 0)
        hello_send(agent_fd);
    return plan_await(agent_fd);
}
