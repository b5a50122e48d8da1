/* `gcoll run`: runs a program's ranks on this machine, without Slurm. It does what slurmstepd and
 * the plugin do for a node: starts the tasks, forwards signals, and reports exits to the agent. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "launch/task/task_start.h"
#include "proto/exported.h"

enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNALLED = 128
};

static const char usage[] =
    "usage: gcoll run -n N [OPTION]... PROGRAM [ARGUMENT]...\n\n"
    "Runs N ranks here. Rank 0 gets standard input. The exit status is that\n"
    "of the first rank that fails.\n\n"
    "  -n, --tasks=N\n      Also -np and --ntasks.\n";

static int variable_set(void *context, const char *name, const char *value)
{
    (void)context;
    return value ? setenv(name, value, 1) : unsetenv(name);
}

static _Noreturn void task_become(struct task_args *args, struct agent_sockets *sockets,
                                  char **command, const sigset_t *mask)
{
    struct error error;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (args->rank > 0)
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (task_start(GCOLL_LIBEXECDIR "/gcoll-task", args, sockets, environ, variable_set, NULL,
                   &error) < 0) {
        if (error.text[0])
            fprintf(stderr, "gcoll: %s\n", error.text);
        _exit(EXIT_FAILURE);
    }
    execvp(command[0], command);
    int cause = errno;

    if (args->rank == 0)
        fprintf(stderr, "gcoll: cannot run %s: %s\n", command[0], strerror(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_RUNNABLE);
}

struct tasks {
    pid_t pids[MAX_LOCAL_TASKS];
    int count, running, exit_status;
    struct agent_sockets sockets;
};

static void tasks_reap(struct tasks *tasks)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int rank = 0; rank < tasks->count; rank++) {
            if (tasks->pids[rank] != pid)
                continue;
            tasks->pids[rank] = 0;
            tasks->running--;
            agent_sockets_report_exit(&tasks->sockets, rank, status);
            if (WIFSIGNALED(status))
                fprintf(stderr, "gcoll: rank %d was killed by signal %d (%s)\n", rank,
                        WTERMSIG(status), strsignal(WTERMSIG(status)));
            if (tasks->exit_status == 0)
                tasks->exit_status =
                    WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
        }
    }
}

static void tasks_signal(const struct tasks *tasks, int signal_number)
{
    for (int rank = 0; rank < tasks->count; rank++)
        if (tasks->pids[rank] > 0)
            kill(tasks->pids[rank], signal_number);
}

static int tasks_run(struct task_args *args, char **command)
{
    static const int watched[] = { SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 };
    struct tasks tasks = { 0 };
    sigset_t signals, before;
    struct error error;
    siginfo_t info;

    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof(watched) / sizeof(watched[0]); i++)
        sigaddset(&signals, watched[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    if (agent_sockets_open(&tasks.sockets, &error) < 0)
        cli_fail(EXIT_FAILURE, "%s", error.text);
    for (; (uint32_t)tasks.count < args->local_count; tasks.count++, tasks.running++) {
        args->rank = args->local = tasks.count;
        if ((tasks.pids[tasks.count] = fork()) < 0)
            cli_fail(EXIT_FAILURE, "cannot start rank %d: %s", tasks.count, strerror(errno));
        if (tasks.pids[tasks.count] == 0)
            task_become(args, &tasks.sockets, command, &before);
    }
    while (tasks.running > 0) {
        /* What the terminal sends has reached the ranks already. */
        if (sigwaitinfo(&signals, &info) > 0 && info.si_signo != SIGCHLD &&
            info.si_code != SI_KERNEL)
            tasks_signal(&tasks, info.si_signo);
        tasks_reap(&tasks);
    }
    agent_sockets_close(&tasks.sockets, AGENT_DELIVERY_LIMIT_MS);
    if (agent_has_died(&tasks.sockets))
        fprintf(stderr, "gcoll: %s\n", tasks.sockets.outcome);
    return tasks.exit_status;
}

/* A socket must not take the number of a stream that was closed. */
static void standard_streams_fill(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

int run_main(int argc, char **argv)
{
    static const struct option own[] = { { "tasks", required_argument, NULL, 'n' }, { 0 } };
    struct task_args args = { 0 };
    struct settings settings;
    struct error error;

    standard_streams_fill();
    exported_forget();
    while (cli_option(argc, argv, "n:", own, usage, true) == 'n')
        args.world_size = args.local_count = (uint32_t)cli_number("-n", optarg, 1, MAX_LOCAL_TASKS);
    if (args.world_size == 0 || optind == argc)
        cli_fail(EXIT_USAGE,
                 "give the number of ranks and a program, as in `gcoll run -n 4 ./app`");
    cli_settings_load(&settings);
    if (settings.workers != WORKERS_PER_GPU &&
        mesh_fit(&settings.mesh, args.world_size * MAX(settings.workers, 1), &error) < 0)
        cli_fail(EXIT_USAGE, "%s", error.text);
    gethostname(args.node, sizeof(args.node) - 1);
    args.command = command_examine(argv + optind, argc - optind, environ);
    args.command.minds_python_path =
        command_minds_python_path(argv + optind, argc - optind, environ);
    return tasks_run(&args, argv + optind);
}
