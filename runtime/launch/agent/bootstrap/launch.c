/* The state machine of a node's launch, with its deadline and its reporting of failures. */
#include "launch/agent/bootstrap/launch.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "launch/agent/bootstrap/meeting.h"
#include "launch/agent/bootstrap/own_nodeinfo.h"
#include "launch/agent/bootstrap/probe.h"
#include "launch/agent/bootstrap/relay.h"
#include "launch/agent/bootstrap/release.h"
#include "launch/agent/overlay/keys.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/ranks/link.h"
#include "launch/agent/ranks/program.h"
#include "util/clock.h"

/* A node that knows why the launch is late gets this long to tell those that only wait. */
enum {
    BYSTANDER_DELAY_MS = 500
};

static enum {
    GATHERING,
    EXCHANGING,
    AGREEING,
    LINKING,
    LAUNCHED,
    FAILING, /* waiting to hear whether this node prints the error */
    FAILED
} stage;

static struct phase_time phases[] = {
    [GATHERING] = { "tasks and placement", 0 },
    [EXCHANGING] = { "exchange", 0 },
    [AGREEING] = { "rails", 0 },
    [LINKING] = { "links", 0 },
};

static struct timer deadline;
static struct nodeinfo *nodeinfo; /* this node's */
static struct message failure = { .kind = MESSAGE_LAUNCH_FAILED };
static int hellos, exchanged;
static bool linked, roll_called, sentence_is_due;

static void stage_advance(void)
{
    static int64_t began_ns;
    int64_t now_ns = clock_ns();

    phases[stage].ms = (double)(now_ns - (began_ns ? began_ns : agent.agent_args.started_ns)) / 1e6;
    began_ns = now_ns;
    stage++;
}

/* Only one task prints the error. Under --pty, the output of all ranks but 0 is lost. */
static void failure_tell(struct client *client)
{
    if (!client)
        return;
    const struct task *task = client->task;
    bool prints =
        sentence_is_due || (task && task->hello.data && task_hello(task)->has_only_terminal);

    client_send(client, prints ? &failure : &(struct message){ .kind = MESSAGE_LAUNCH_FAILED }, -1);
    sentence_is_due = false;
}

/* Sends the launch's outcome to the launcher, for its log. */
static void outcome_tell(const char *text)
{
    send(CONTROL_SOCKET_FD, text, strnlen(text, OUTCOME_BYTES - 1), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void launch_end_in_failure(const char *text, bool speaks)
{
    struct error outcome;

    if (stage == LAUNCHED || stage == FAILED)
        return;
    stage = FAILED;
    timer_clear(&deadline);
    error_format(&outcome, "failed: %s", text);
    outcome_tell(outcome.text);
    text_copy(failure.text, sizeof(failure.text), text);
    sentence_is_due = speaks;
    for (int i = 0; i < agent.task_count; i++)
        failure_tell(agent.tasks[i].launcher);
}

/* gcoll-meet picks which failing node prints the error. Without gcoll-meet, `speaks` decides. */
static void failure_take(const char *text, bool speaks, bool overdue)
{
    if (stage >= LAUNCHED)
        return;
    stage = FAILING;
    if (!meeting_report(text, speaks, overdue))
        launch_end_in_failure(text, speaks);
}

void launch_fail(const char *format, ...)
{
    struct error error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof(error.text), format, arguments);
    va_end(arguments);
    if (stage < LAUNCHED)
        event_announce(EVENT_LAUNCH_FAILED, 0, 0, 0, 0, error.text);
}

void launch_fail_alone(const char *text)
{
    failure_take(text, task_speaks_for_node(&agent.agent_args.order), false);
}

/* For a failure that every node finds for itself, so that only rank 0's node need print it. */
static void launch_fail_alike(const char *text)
{
    failure_take(text, agent.agent_args.order.rank == 0, false);
}

void launch_hear_event(const struct event *event, bool own)
{
    if (event->kind == EVENT_PROBED)
        probes_hear(event);
    else if ((event->kind == EVENT_LAUNCH_FAILED || event->kind == MESSAGE_NODE_LOST) &&
             (own || !meeting_is_open()))
        failure_take(event->text, own, false);
}

static void tasks_release_when_ready(void)
{
    struct error error;

    /* Slurm's PMIx server mistakes a late PMIx_Finalize for the application's, so all local
     * tasks must have left PMIx. */
    if (stage != LINKING || !linked || exchanged < agent.task_count)
        return;
    stage_advance();
    timer_clear(&deadline);
    if (tasks_release(phases, LAUNCHED, &error) < 0) {
        stage = LINKING;
        launch_fail("on node %s, %s", agent.agent_args.order.node, error.text);
        return;
    }
    meeting_leave();
    error_format(&error, "launched in %.1f ms, exchange %s",
                 (double)(clock_ns() - agent.agent_args.started_ns) / 1e6,
                 agent.step_plan.node_map.node_count == 1     ? "none"
                 : agent.agent_args.exchange == EXCHANGE_PMIX ? "pmix"
                                                              : "direct");
    outcome_tell(error.text);
}

static void links_done(void)
{
    linked = true;
    tasks_release_when_ready();
}

/* Communicator IDs derive from the step ID, which differs from step to step. It is no secret. */
static uint64_t step_id(void)
{
    uint64_t id;

    memcpy(&id, agent_nodeinfo(0)->public_key, sizeof(id));
    return id;
}

void launch_go(void)
{
    struct error error;

    if (stage != AGREEING)
        return;
    stage_advance();
    if (step_plan_finish(&agent.step_plan, &agent.agent_args.settings, agent.tuning, step_id(),
                         &error) < 0)
        launch_fail_alike(error.text);
    else if (programs_prepare(&error) < 0)
        launch_fail("on node %s, %s", agent.agent_args.order.node, error.text);
    else
        links_preconnect(links_done);
}

static const struct acceptor acceptors[PURPOSE_COUNT] = {
    [PURPOSE_PROBE] = { probe_check, probe_adopt },
    [PURPOSE_TREE] = { tree_check, tree_adopt },
    [PURPOSE_LINK] = { link_check, link_adopt },
    [PURPOSE_NODEINFOS] = { relay_check, relay_adopt },
};

void launch_await_parent(const uint8_t *public_key)
{
    /* A node with a problem has no listener. Its node info tells the first node, which ends the
     * launch.
     */
    if (stage != EXCHANGING || own_node.listener < 0)
        return;
    keys_know_parent(public_key);
    handshake_listen(own_node.listener, acceptors);
}

void launch_take_nodeinfos(const void *nodeinfos, size_t size)
{
    struct error error;

    if (stage != EXCHANGING)
        return;
    stage_advance();
    if (step_plan_begin(&agent.step_plan, nodeinfos, size, &agent.agent_args.settings, &error) <
        0) {
        step_plan_destroy(&agent.step_plan);
        launch_fail_alike(error.text);
        return;
    }
    agent.node = node_map_find(&agent.step_plan.node_map, agent.by_rank[0]->rank);
    if (agent.node < 0 ||
        (uint32_t)agent.step_plan.node_map.rank_count != agent.agent_args.order.world_size) {
        launch_fail("the exchange found %d of the step's %u tasks; check Slurm's PMIx plugin",
                    agent.step_plan.node_map.rank_count, agent.agent_args.order.world_size);
        return;
    }
    if (agent.step_plan.node_map.node_count == 1) {
        launch_go();
        return;
    }
    handshake_listen(own_node.listener, acceptors);
    if (agent.agent_args.exchange == EXCHANGE_DIRECT)
        relay_start(nodeinfos, size);
    tree_start();
    probes_start(tree_ready);
}

static int task_compare(const void *a, const void *b)
{
    return (int)(*(struct task *const *)a)->rank - (int)(*(struct task *const *)b)->rank;
}

/* Lets the tasks join the PMIx fence. The node's lowest rank gets the node info to put. */
static void nodeinfo_offer(void)
{
    if (stage != EXCHANGING || !roll_called)
        return;
    int fd = sealed_create("gcoll-nodeinfo", nodeinfo, nodeinfo->bytes);

    if (fd < 0)
        launch_fail("on node %s, the node info cannot be stored: %s", nodeinfo->name,
                    cause_text(errno));
    for (int i = 0; i < agent.task_count && fd >= 0; i++)
        if (agent.by_rank[i]->launcher)
            client_send(agent.by_rank[i]->launcher, &(struct message){ .kind = MESSAGE_NODEINFO },
                        i ? -1 : fd);
}

void launch_roll_called(void)
{
    if (!roll_called) {
        roll_called = true;
        nodeinfo_offer();
    }
}

static void tasks_gathered(void)
{
    agent.by_rank = allocate(agent.task_count * sizeof(*agent.by_rank));
    for (int i = 0; i < agent.task_count; i++)
        agent.by_rank[i] = &agent.tasks[i];
    qsort(agent.by_rank, agent.task_count, sizeof(*agent.by_rank), task_compare);
    for (int i = 0; i < agent.task_count; i++)
        agent.by_rank[i]->local = i;
    nodeinfo = own_nodeinfo_build();
    if (!nodeinfo)
        exit(EXIT_FAILURE);
    stage_advance();
    if (step_is_of_one_node(&agent.agent_args.order))
        launch_take_nodeinfos(nodeinfo, nodeinfo->bytes);
    else if (agent.agent_args.exchange == EXCHANGE_PMIX)
        nodeinfo_offer();
    else
        meeting_send_nodeinfo(nodeinfo);
}

static void hello_take(struct client *client, int fd)
{
    struct bytes bytes;

    if (sealed_map(fd, sizeof(struct task_hello), &bytes) < 0) {
        launch_fail("on node %s, %s", agent.agent_args.order.node,
                    cause_text(fd < 0 ? EMFILE : errno));
        failure_tell(client);
        return;
    }
    const struct task_hello *hello = bytes.data;
    struct task *task =
        hello->local < (uint32_t)agent.task_count ? &agent.tasks[hello->local] : NULL;

    if (!task || task->hello.data || stage == LAUNCHED || hello->gpu_count > GPU_MAX) {
        sealed_unmap(&bytes);
        return;
    }
    task->rank = hello->rank;
    task->pid = hello->pid;
    task->hello = bytes;
    task->launcher = client;
    client->task = task;
    if (stage == FAILED)
        failure_tell(client);
    else if (stage == GATHERING && ++hellos == agent.task_count)
        tasks_gathered();
}

void launch_hear(struct client *client, const struct message *message, int fd)
{
    struct task *task = client->task;
    struct bytes nodeinfos;

    if (!task) {
        if (message->kind == MESSAGE_TASK_HELLO)
            hello_take(client, fd);
    } else if (message->kind == MESSAGE_TASK_EXCHANGED) {
        exchanged += !task->exchanged;
        task->exchanged = true;
        tasks_release_when_ready();
    } else if (message->kind == MESSAGE_LAUNCH_FAILED) {
        launch_fail("on node %s, %s", agent.agent_args.order.node, message->text);
    } else if (message->kind == MESSAGE_NODEINFOS && stage == EXCHANGING) {
        if (sealed_map(fd, 1, &nodeinfos) < 0)
            launch_fail("on node %s, the node infos cannot be read: %s",
                        agent.agent_args.order.node, cause_text(fd < 0 ? EMFILE : errno));
        else
            launch_take_nodeinfos(nodeinfos.data, nodeinfos.size);
    }
}

void launch_task_exited(const struct task *task, int status)
{
    launch_fail("task %d of node %s ended during the launch, with %s %d; see its output",
                (int)(task - agent.tasks), agent.agent_args.order.node,
                WIFSIGNALED(status) ? "signal" : "status",
                WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

/* Says why the launch is late. False if this node only waits for others. */
static bool delay_explain(struct error *cause)
{
    const char *node = agent.agent_args.order.node;

    if (stage == GATHERING)
        error_format(cause, "only %d of the %d tasks on %s have started", hellos, agent.task_count,
                     node);
    else if (stage == AGREEING)
        return tree_explain(cause);
    else if (!meeting_explain(cause))
        return false;
    return true;
}

static void deadline_passed(struct timer *timer)
{
    static bool waited;
    const char *node = agent.agent_args.order.node;
    struct error cause, text;
    bool knows = delay_explain(&cause);

    if (!knows && !waited && (stage == AGREEING || meeting_is_complete())) {
        waited = true;
        timer_set(timer, BYSTANDER_DELAY_MS);
        return;
    }
    if (!knows && (stage == AGREEING || agent.agent_args.exchange == EXCHANGE_DIRECT))
        error_format(&cause, "%s has not heard from all other nodes; check the network", node);
    else if (!knows)
        error_format(&cause,
                     "%s is still waiting in the exchange; check that every node of the step "
                     "has gcoll in its plugstack.conf",
                     node);
    error_format(&text, "the launch did not finish within %s=%g: %s",
                 agent.agent_args.order.unasked ? "the site's default-timeout" : "--gcoll-timeout",
                 agent.agent_args.settings.timeout_ms / 1000.0, cause.text);
    if (stage == EXCHANGING)
        failure_take(text.text, task_speaks_for_node(&agent.agent_args.order), true);
    else
        launch_fail("%s", text.text);
}

void launch_begin(void)
{
    deadline.due = deadline_passed;
    timer_set(&deadline, agent.agent_args.settings.timeout_ms);
    if (!step_is_of_one_node(&agent.agent_args.order))
        meeting_attend();
    if (agent.agent_args.problem.text[0])
        launch_fail_alone(agent.agent_args.problem.text);
    else
        own_node_discover();
}
