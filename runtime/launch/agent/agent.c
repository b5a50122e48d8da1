/* gcoll-agent: one unprivileged process for each node of a step. It takes the node through the
 * launch, hands ranks their shared memory and links, and tells them of failures elsewhere. It is
 * never on the data path.
 *
 * The agent has five layers: `overlay` connects it to the other agents, `ranks` serves the running
 * ranks, `store` keeps their keys, `profile` sums the step up, and `bootstrap` is the launch. Each
 * includes only the layers before it, and reports upward by callbacks. This file creates the
 * modules, routes messages and events among them, and ends the agent when the task parent's control
 * socket says that the tasks have ended. */
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/cgroup.h"
#include "launch/agent/diagnostics.h"
#include "launch/agent/overlay/port_states.h"
#include "launch/agent/profile/collect.h"
#include "launch/agent/ranks/stragglers.h"
#include "launch/agent/store/service.h"
#include "util/clock.h"

enum {
    HEARTBEAT_MS = 500,
    MAX_DRAIN_PAUSE_MS = 50,
    LINGER_MS = 1000,
    /* Long enough to replace an edge of the tree. */
    NEWS_LINGER_MS = 3000,
    /* Leaves time to say goodbye before the task parent loses patience. */
    STORE_LINGER_MS = AGENT_DELIVERY_LIMIT_MS - 5000,
};

struct agent {
    struct loop loop;
    struct step step;
    struct tasks tasks;
    struct diagnostics diagnostics;
    struct clients clients;
    struct handshake handshake;
    struct tree tree;
    struct port_states port_states;
    struct links links;
    struct relay relay;
    struct programs programs;
    struct store store;
    struct profile profile;
    struct launch launch;
    struct cgroup cgroup;

    struct watch control_socket; /* out of the loop once the agent is finishing */
    struct timer drain;
    int64_t finishing_since_ms, heartbeat_ms;
    bool task_failed, abandoned;
    bool has_unknown_exit; /* of the first task, whose status Slurm tells only after the agent's end
                            */
};

static void client_message(struct client *client, const struct message *message, int fd)
{
    struct agent *agent = container_of(client->clients, struct agent, clients);

    if (client->rank && message->kind == MESSAGE_STORE)
        store_connect(&agent->store, client->rank->programs - 1, fd);
    else if (client->rank)
        program_take_message(&agent->programs, client->rank, message, fd);
    else if (message->kind == MESSAGE_ATTACH && !client->task)
        program_attach(&agent->programs, client, message);
    else if (message->kind == MESSAGE_SNAPSHOT && !client->task)
        stragglers_send_snapshot(&agent->programs, client);
    else
        launch_take_message(&agent->launch, client, message, fd);
}

static void client_closed(struct client *client)
{
    struct agent *agent = container_of(client->clients, struct agent, clients);

    if (client->rank) {
        profile_program_closed(&agent->profile, client->rank);
        program_closed(&agent->programs, client->rank);
    } else if (client->task) {
        client->task->gcoll_task = NULL;
    }
}

static void client_drained(struct client *client)
{
    if (client->rank)
        notices_tell(&container_of(client->clients, struct agent, clients)->programs.notices,
                     client->rank);
}

static void tree_event(struct tree *tree, const struct event *event, bool own)
{
    struct agent *agent = container_of(tree, struct agent, tree);

    /* Every agent hears of each event, so only its origin logs it. */
    if (own && event->sentence.text[0] && event->kind != EVENT_STRAGGLER_QUERY &&
        event->kind != EVENT_STRAGGLER)
        log_write(&agent->step.log, LEVEL_INFO, "%s", event->sentence.text);
    links_take_event(&agent->links, event);
    port_states_take_event(&agent->port_states, event);
    relay_take_event(&agent->relay, event);
    store_take_event(&agent->store, event);
    workers_take_event(&agent->programs.workers, event);
    notices_tell_all(&agent->programs.notices);
    agreements_take_event(&agent->programs.agreements, event);
    if (event->kind == EVENT_STRAGGLER_QUERY)
        stragglers_answer(&agent->programs, event);
    profile_take_event(&agent->profile, event);
    launch_take_event(&agent->launch, event, own);
}

static void launched(struct launch *launch, const char *outcome)
{
    profile_begin(&container_of(launch, struct agent, launch)->profile, outcome);
}

static void tree_nodeinfos(struct tree *tree, const void *nodeinfos, size_t size)
{
    launch_take_nodeinfos(&container_of(tree, struct agent, tree)->launch, nodeinfos, size);
}

static struct agreements *agreements_of(struct tree *tree)
{
    return &container_of(tree, struct agent, tree)->programs.agreements;
}

static void tree_agreement(struct tree *tree, const void *data, size_t size)
{
    agreements_take_record(agreements_of(tree), data, size);
}

static void tree_edge_opened(struct tree *tree, struct edge *edge)
{
    agreements_replay(agreements_of(tree), edge);
}

static bool tree_node_is_missed(struct tree *tree, int node)
{
    return agreements_miss_node(agreements_of(tree), node);
}

/* Stops the loop once the links have drained. The task parent waits for as long as heartbeats come,
 * and the ranks that have yet to read keep the step alive anyway. But srun hears of the node's last
 * exits only afterwards, so the agent soon gives up if the step must be killed for one of those
 * exits. */
static void drain_check(struct timer *timer)
{
    struct agent *agent = container_of(timer, struct agent, drain);
    int64_t now_ms = clock_ms(), pause_ms = (now_ms - agent->finishing_since_ms) / 4 + 1;
    bool lingered = now_ms - agent->finishing_since_ms > LINGER_MS;
    bool doomed = agent->abandoned || (agent->task_failed && getenv(FORWARDED_KILL_ON_BAD_EXIT));
    bool news_is_out = notices_hand_over(&agent->programs.notices) ||
                       now_ms - agent->finishing_since_ms > NEWS_LINGER_MS;
    bool drained = links_have_drained(&agent->links) && relay_has_drained(&agent->relay);
    bool serves = store_is_needed(&agent->store) && !agent->task_failed &&
                  now_ms - agent->finishing_since_ms < STORE_LINGER_MS;
    bool has_reported = profile_is_done(&agent->profile) || (agent->abandoned && lingered);

    if (((drained && news_is_out && !serves) || (doomed && lingered)) && has_reported &&
        (tree_leave(&agent->tree) || lingered)) {
        log_write(&agent->step.log, LEVEL_INFO, "ending, because the node's tasks have ended%s",
                  drained ? "" : "; some of their sends were never read");
        agent->loop.stopped = true;
    } else if (now_ms - agent->heartbeat_ms >= HEARTBEAT_MS) {
        agent->heartbeat_ms = now_ms;
        agent->abandoned |= parent_tell("") < 0 && errno == EPIPE;
    }
    timer_set(timer, pause_ms < MAX_DRAIN_PAUSE_MS ? pause_ms : MAX_DRAIN_PAUSE_MS);
}

static void agent_finish(struct agent *agent)
{
    watch_for(&agent->control_socket, 0);
    programs_end(&agent->programs);
    notices_flush(&agent->programs.notices);
    store_retire(&agent->store);
    profile_finish(&agent->profile, agent->task_failed || (agent->has_unknown_exit &&
                                                           getenv(FORWARDED_KILL_ON_BAD_EXIT)));
    agent->finishing_since_ms = agent->heartbeat_ms = clock_ms();
    drain_check(&agent->drain);
}

static void control_socket_ready(struct watch *watch)
{
    struct agent *agent = container_of(watch, struct agent, control_socket);
    struct task_exit report;
    ssize_t bytes = recv(watch->fd, &report, sizeof(report), MSG_DONTWAIT);

    if (bytes == sizeof(report) && report.local < (uint32_t)agent->tasks.count) {
        int status = report.status;

        agent->task_failed |= status != 0;
        launch_fail(&agent->launch,
                    "task %u of node %s ended during the launch, with %s %d; see its output",
                    report.local, agent->step.args.task.node,
                    WIFSIGNALED(status) ? "signal" : "status",
                    WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
        programs_task_exited(&agent->programs, &agent->tasks.each[report.local], status);
    } else if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        agent_finish(agent);
    }
}

/* Slurm is waiting for the agent before it reports the first task's end. So the agent stays only
 * while the node's other tasks run, and only if the node uses gcoll. */
static bool first_task_ended(struct cgroup *cgroup)
{
    struct agent *agent = container_of(cgroup, struct agent, cgroup);
    struct tasks *tasks = &agent->tasks;
    bool others_run = false, used = false;

    if (!tasks->each[0].exited) {
        launch_fail(&agent->launch, "task 0 of node %s ended during the launch; see its output",
                    agent->step.args.task.node);
        programs_task_exited(&agent->programs, &tasks->each[0], 0);
        agent->has_unknown_exit = true;
    }
    for (int i = 0; i < tasks->rank_count; i++) {
        others_run |= !tasks->ranks[i]->task->exited;
        used |= tasks->ranks[i]->programs > 0;
    }
    if (agent->control_socket.events && !(others_run && used))
        agent_finish(agent);
    return !agent->control_socket.events;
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

static void agent_start(struct agent *agent)
{
    static const struct tree_handler on_tree = { tree_event, tree_nodeinfos, tree_agreement,
                                                 tree_edge_opened, tree_node_is_missed };
    struct step *step = &agent->step;

    diagnostics_start(&agent->diagnostics, step, &agent->tasks);
    if (sodium_init() < 0)
        fatal("initialise libsodium");
    loop_init(step->loop);
    tasks_init(&agent->tasks, (int)step->args.task.local_count, (int)step->args.ranks_per_task);
    handshake_init(&agent->handshake, step);
    tree_init(&agent->tree, &agent->handshake, &on_tree);
    agent->port_states.tree = &agent->tree;
    links_init(&agent->links, &agent->port_states, &agent->tasks);
    agent->programs =
        (struct programs){ step, &agent->tasks, &agent->tree, .links = &agent->links };
    relay_init(&agent->relay, &agent->port_states, &agent->tasks);
    agent->programs.relay = &agent->relay;
    programs_init(&agent->programs);
    store_init(&agent->store, &agent->port_states);
    profile_init(&agent->profile, &agent->programs, &agent->port_states);
    agent->drain = (struct timer){ step->loop, .due = drain_check };
    agent->control_socket =
        (struct watch){ step->loop, CONTROL_SOCKET_FD, .ready = control_socket_ready };
    watch_for(&agent->control_socket, EPOLLIN);
    cgroup_watch(&agent->cgroup, step, &agent->tasks.each[0], first_task_ended);
    agent->clients =
        (struct clients){ step, client_message, client_closed, .drained = client_drained };
    clients_listen(&agent->clients, LISTENER_FD);
    launch_begin(&agent->launch, step, &agent->programs, launched);
}

int main(void)
{
    /* Too large for a small `ulimit -s`, and the log's thread may use it to the end. */
    static struct agent agent = { .step = { .loop = &agent.loop, .table_fd = -1 } };

    if (pread(AGENT_ARGS_FD, &agent.step.args, sizeof(agent.step.args), 0) !=
        sizeof(agent.step.args)) {
        fputs("gcoll-agent is started by `srun --gcoll` and `gcoll run`, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    close(AGENT_ARGS_FD);
    signals_ignore();
    continue_at_control_socket_input();
    descriptor_limit_raise();
    agent_start(&agent);
    loop_run(&agent.loop);
    diagnostics_finish(&agent.diagnostics);
    return EXIT_SUCCESS;
}
