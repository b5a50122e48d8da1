/* The agent's start and end. */
#include "agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/client.h"
#include "agent/drain.h"
#include "agent/launch.h"
#include "agent/program.h"
#include "agent/tree.h"
#include "step/clock.h"

enum {
    HEARTBEAT_MS = 500,
    MAX_DRAIN_PAUSE_MS = 50,
    /* A failed task's exit must reach srun soon, also if nobody reads what it sent. */
    FAILED_DRAIN_MS = 1000,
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

/* The launcher waits for as long as heartbeats come, and the ranks that have yet to read keep the
 * step alive anyway. */
static void drain_check(struct timer *timer)
{
    static int64_t began_ms, beat_ms;
    int64_t now_ms = clock_ms();

    if (!began_ms)
        began_ms = beat_ms = now_ms;
    bool delivered = drain_is_done() && !(agent.task_failed && tree_is_closing_up());

    if (delivered || (agent.task_failed && now_ms - began_ms > FAILED_DRAIN_MS)) {
        tree_leave();
        exit(EXIT_SUCCESS);
    }
    if (now_ms - beat_ms >= HEARTBEAT_MS) {
        beat_ms = now_ms;
        if (send(LIFELINE_FD, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == EPIPE)
            agent.task_failed = true;
    }
    int64_t pause_ms = (now_ms - began_ms) / 4 + 1;

    timer_set(timer, pause_ms < MAX_DRAIN_PAUSE_MS ? pause_ms : MAX_DRAIN_PAUSE_MS);
}

static void lifeline_ready(struct watch *watch, uint32_t events)
{
    static struct timer drain_timer = { .due = drain_check };
    struct task_exit news;
    ssize_t bytes = recv(watch->fd, &news, sizeof(news), MSG_DONTWAIT);

    (void)events;
    if (bytes == sizeof(news) && news.local < (uint32_t)agent.task_count) {
        agent.task_failed |= news.status != 0;
        launch_task_exited(&agent.tasks[news.local], news.status);
        program_task_exited(&agent.tasks[news.local], news.status);
    } else if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        watch_for(watch, 0);
        programs_end();
        drain_check(&drain_timer);
    }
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
static void continue_at_lifeline_news(void)
{
    if (fcntl(LIFELINE_FD, F_SETSIG, SIGCONT) == 0 && fcntl(LIFELINE_FD, F_SETOWN, getpid()) == 0)
        fcntl(LIFELINE_FD, F_SETFL, O_ASYNC);
}

int main(void)
{
    static struct watch lifeline = { .fd = LIFELINE_FD, .ready = lifeline_ready };

    if (pread(BRIEF_FD, &agent.brief, sizeof(agent.brief), 0) != sizeof(agent.brief)) {
        fputs("gcoll-agent is started by `srun --gcoll` and `gcoll run`, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    close(BRIEF_FD);
    signals_ignore();
    continue_at_lifeline_news();
    descriptor_limit_raise();
    tcp_ports_confine(agent.brief.ports);
    if (sodium_init() < 0 || loop_init() < 0)
        return EXIT_FAILURE;
    agent.task_count = (int)agent.brief.order.local_count;
    agent.tasks = allocate(agent.task_count * sizeof(*agent.tasks));
    watch_for(&lifeline, EPOLLIN);
    clients_listen();
    launch_begin();
    loop_run();
}
