/* gcoll-agent's main(), its control socket to the launcher, and its shutdown. */
#include "launch/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/cgroup.h"
#include "launch/agent/client.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/ranks/drain.h"
#include "launch/agent/ranks/program.h"
#include "proto/forwarded.h"
#include "util/clock.h"

enum {
    HEARTBEAT_MS = 500,
    MAX_DRAIN_PAUSE_MS = 50,
    LINGER_MS = 1000,
};

struct agent agent = { .table_fd = -1 };

struct task *task_of_rank(uint32_t rank)
{
    int low = 0, high = agent.by_rank ? agent.task_count : 0;

    while (low < high) {
        int middle = (low + high) / 2;

        if (agent.by_rank[middle]->rank == rank)
            return agent.by_rank[middle];
        if (agent.by_rank[middle]->rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

const char *task_variable_next(const struct task *task, const char *entry)
{
    const char *end = (const char *)task->hello.data + task->hello.size;

    entry = entry ? entry + strlen(entry) + 1 : (const char *)(task_hello(task) + 1);
    return entry < end && end[-1] == '\0' ? entry : NULL;
}

const char *task_variable(const struct task *task, const char *name)
{
    size_t length = strlen(name);

    for (const char *entry = NULL; (entry = task_variable_next(task, entry));)
        if (!strncmp(entry, name, length) && entry[length] == '=')
            return entry + length + 1;
    return NULL;
}

/* Exits once the links have drained. The launcher waits for as long as heartbeats come, and the
 * ranks that have yet to read keep the step alive anyway. But srun hears of the node's last
 * exits only afterwards, so the agent soon gives up if the step must be killed for one of those
 * exits. */
static void drain_check(struct timer *timer)
{
    static int64_t began_ms, beat_ms;
    static bool abandoned;
    int64_t now_ms = clock_ms();

    if (!began_ms)
        began_ms = beat_ms = now_ms;
    bool lingered = now_ms - began_ms > LINGER_MS;
    bool doomed = abandoned || (agent.task_failed && getenv(FORWARDED_KILL_ON_BAD_EXIT));
    bool event_is_out = !agent.task_failed || !tree_is_closing_up();

    if ((drain_is_done() && (event_is_out || lingered)) || (doomed && lingered)) {
        tree_leave();
        exit(EXIT_SUCCESS);
    }
    if (now_ms - beat_ms >= HEARTBEAT_MS) {
        beat_ms = now_ms;
        abandoned |=
            send(CONTROL_SOCKET_FD, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EPIPE;
    }
    int64_t pause_ms = (now_ms - began_ms) / 4 + 1;

    timer_set(timer, pause_ms < MAX_DRAIN_PAUSE_MS ? pause_ms : MAX_DRAIN_PAUSE_MS);
}

static void control_socket_ready(struct watch *watch, uint32_t events);

static struct watch control_socket = { .fd = CONTROL_SOCKET_FD, .ready = control_socket_ready };

static void agent_finish(void)
{
    static struct timer drain_timer = { .due = drain_check };

    watch_for(&control_socket, 0);
    programs_end();
    drain_check(&drain_timer);
}

static void control_socket_ready(struct watch *watch, uint32_t events)
{
    struct task_exit event;
    ssize_t bytes = recv(watch->fd, &event, sizeof(event), MSG_DONTWAIT);

    (void)events;
    if (bytes == sizeof(event) && event.local < (uint32_t)agent.task_count) {
        agent.task_failed |= event.status != 0;
        launch_task_exited(&agent.tasks[event.local], event.status);
        program_task_exited(&agent.tasks[event.local], event.status);
    } else if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        agent_finish();
    }
}

/* Slurm is waiting for the agent before it reports the first task's end. So the agent stays only
 * while the node's other tasks run, and only if the node uses gcoll. */
static bool first_task_ended(void)
{
    bool others_run = false, used = false;

    if (!agent.tasks[0].exited) {
        launch_fail("task 0 of node %s ended during the launch; see its output",
                    agent.agent_args.order.node);
        program_task_exited(&agent.tasks[0], 0);
    }
    for (int i = 0; i < agent.task_count; i++) {
        others_run |= !agent.tasks[i].exited;
        used |= agent.tasks[i].programs > 0;
    }
    if (control_socket.events && !(others_run && used))
        agent_finish();
    return !control_socket.events;
}

/* Signals for the step are meant for its tasks. The agent ends when they have. */
static void signals_ignore(void)
{
    static const int signals[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM,
                                   SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGXCPU, SIGPROF };

    for (size_t i = 0; i < sizeof(signals) / sizeof(signals[0]); i++)
        signal(signals[i], SIG_IGN);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        signal(number, SIG_IGN);
}

/* Slurm may not know of the agent, so one that was stopped would otherwise outlive its step. */
static void continue_at_control_socket_input(void)
{
    if (fcntl(CONTROL_SOCKET_FD, F_SETSIG, SIGCONT) == 0 &&
        fcntl(CONTROL_SOCKET_FD, F_SETOWN, getpid()) == 0)
        fcntl(CONTROL_SOCKET_FD, F_SETFL, O_ASYNC);
}

int main(void)
{
    if (pread(AGENT_ARGS_FD, &agent.agent_args, sizeof(agent.agent_args), 0) !=
        sizeof(agent.agent_args)) {
        fputs("gcoll-agent is started by `srun --gcoll` and `gcoll run`, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    close(AGENT_ARGS_FD);
    signals_ignore();
    continue_at_control_socket_input();
    descriptor_limit_raise();
    tcp_ports_confine(agent.agent_args.ports);
    tcp_ports_prefer(agent.agent_args.srun_ports);
    if (sodium_init() < 0 || loop_init() < 0)
        return EXIT_FAILURE;
    agent.task_count = (int)agent.agent_args.order.local_count;
    agent.tasks = allocate(agent.task_count * sizeof(*agent.tasks));
    watch_for(&control_socket, EPOLLIN);
    cgroup_watch(first_task_ended);
    clients_listen();
    launch_begin();
    loop_run();
}
