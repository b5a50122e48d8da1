/* The state machine of a node's launch, with its deadline and its reporting of failures. */
#include "launch/agent/bootstrap/launch.h"

#include <stdarg.h>

#include "launch/agent/bootstrap/networks.h"
#include "launch/agent/diagnostics.h"
#include "util/bits.h"
#include "util/clock.h"

/* A node that knows why the launch is late gets this long to tell those that only wait. */
enum {
    BYSTANDER_DELAY_MS = 500
};

static void stage_advance(struct launch *launch)
{
    static const char *const names[] = { "tasks and placement", "exchange", "rails", "links" };
    struct phase_time *phase = &launch->phases[launch->stage];
    int64_t now_ns = clock_ns();

    *phase = (struct phase_time){ names[launch->stage++],
                                  (double)(now_ns - launch->stage_began_ns) / 1e6 };
    launch->stage_began_ns = now_ns;
    log_write(&launch->step->log, LEVEL_INFO, "%s: done in %.1f ms", phase->name, phase->ms);
}

/* Only one task prints the error. Under --pty, the output of all ranks but 0 is lost. */
static void failure_tell(struct launch *launch, struct client *client)
{
    const struct task *task = client->task;
    bool prints = launch->failure_is_unprinted ||
                  (task && task->hello.data && task_hello(task)->has_only_terminal);

    client_send(client,
                prints ? &launch->failure : &(struct message){ .kind = MESSAGE_LAUNCH_FAILED }, -1);
    launch->failure_is_unprinted = false;
}

/* Tells the tasks that the launch has failed. `speaks` says whether this node prints the error. */
static void failure_conclude(struct meeting *meeting, const char *text, bool speaks)
{
    struct launch *launch = container_of(meeting, struct launch, meeting);
    struct error outcome;

    if (launch->stage == LAUNCHED || launch->stage == FAILED)
        return;
    launch->stage = FAILED;
    timer_clear(&launch->deadline);
    error_format(&outcome, "failed: %s", text);
    parent_tell(outcome.text);
    text_copy(launch->failure.text, sizeof(launch->failure.text), text);
    launch->failure_is_unprinted = speaks;
    for (int i = 0; i < launch->tasks->count; i++)
        if (launch->tasks->each[i].gcoll_task)
            failure_tell(launch, launch->tasks->each[i].gcoll_task);
}

/* gcoll-meet picks which failing node prints the error. Without gcoll-meet, `speaks` decides. */
static void failure_take(struct launch *launch, const char *text, bool speaks, bool overdue)
{
    if (launch->stage >= LAUNCHED)
        return;
    launch->stage = FAILING;
    if (!meeting_report(&launch->meeting, text, speaks, overdue))
        failure_conclude(&launch->meeting, text, speaks);
}

void launch_fail(struct launch *launch, const char *format, ...)
{
    struct event event = { .kind = EVENT_LAUNCH_FAILED };
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(event.sentence.text, sizeof(event.sentence.text), format, arguments);
    va_end(arguments);
    if (launch->stage < LAUNCHED)
        tree_publish(launch->tree, &event);
}

/* `cause` is an errno, or 0 if `text` says it all. */
static void launch_fail_here(struct launch *launch, const char *text, int cause)
{
    launch_fail(launch, "on node %s, %s%s", launch->step->args.task.node, text,
                cause ? cause_text(launch->step, cause) : "");
}

/* For a failure before the tree exists, which other nodes may or may not share. */
static void launch_fail_alone(struct launch *launch, const char *text, bool overdue)
{
    failure_take(launch, text, task_speaks_for_node(&launch->step->args.task), overdue);
}

/* For a failure that every node finds for itself, so that only rank 0's node need print it. */
static void launch_fail_alike(struct launch *launch, const char *text)
{
    failure_take(launch, text, launch->step->args.task.rank == 0, false);
}

static void tasks_start_when_ready(struct launch *launch)
{
    struct step *step = launch->step;
    struct error text;

    /* Slurm's PMIx server mistakes a late PMIx_Finalize for the application's, so all local
     * tasks must have left PMIx. */
    if (launch->stage != LINKING || !launch->linked || launch->exchanged < launch->tasks->count)
        return;
    stage_advance(launch);
    timer_clear(&launch->deadline);
    if (tasks_start(step, &launch->own, launch->phases, LAUNCHED, &text) < 0) {
        launch->stage = LINKING;
        launch_fail_here(launch, text.text, 0);
        return;
    }
    meeting_leave(&launch->meeting);
    error_format(&text, "launched in %.1f ms, exchange %s",
                 (double)(clock_ns() - step->args.started_ns) / 1e6,
                 step->plan.node_map.node_count == 1    ? "none"
                 : step->args.exchange == EXCHANGE_PMIX ? "pmix"
                                                        : "direct");
    log_write(&step->log, LEVEL_INFO, "%s", text.text);
    launch->launched(launch, text.text);
}

static void preconnect_over(struct timer *timer)
{
    struct launch *launch = container_of(timer, struct launch, preconnect);

    launch->linked = true;
    tasks_start_when_ready(launch);
}

static void plan_log(const struct step *step)
{
    const struct rails *rails = &step->plan.ip;

    if (step->plan.node_map.node_count == 1)
        return;
    for (uint64_t set = rails->present[step->node]; set; set &= set - 1) {
        int rail = bits_first(set), port = rails->ports[step->node * rails->count + rail];
        enum port_state state = rails_port_state(rails, step->node, port);

        log_write(&step->log, LEVEL_INFO, "rail %d on %s is %s%s", rail, step_interface(step, rail),
                  state == PORT_USABLE ? "used" : "not used: ",
                  state == PORT_USABLE ? "" : port_state_reason(state));
    }
    log_write(&step->log, LEVEL_INFO, "this is node %d of %d; the transport between nodes is %s",
              step->node, step->plan.node_map.node_count, step->plan.transport.name);
}

/* Every node is ready: builds the step table and opens the first links. */
static void plan_finish(struct launch *launch)
{
    struct step *step = launch->step;
    struct error error;
    uint64_t id;

    stage_advance(launch);
    /* Communicator IDs derive from this, which differs from step to step. It is no secret. */
    memcpy(&id, step_nodeinfo(step, 0)->public_key, sizeof(id));
    if (step_plan_finish(&step->plan, &step->args.settings, launch->own.tuning, id, &error) < 0) {
        launch_fail_alike(launch, error.text);
    } else if (programs_prepare(launch->programs) < 0) {
        launch_fail_here(launch, "cannot make the node's shared memory: ", errno);
    } else {
        plan_log(step);
        links_preconnect(launch->programs->links, &launch->preconnect);
    }
}

void launch_take_event(struct launch *launch, const struct event *event, bool own)
{
    probes_record(&launch->step->plan.ip, event);
    if (event->kind == EVENT_ALL_READY && launch->stage == AGREEING)
        plan_finish(launch);
    else if ((event->kind == EVENT_LAUNCH_FAILED || event->kind == EVENT_NODE_LOST) &&
             (own || !meeting_is_open(&launch->meeting)))
        failure_take(launch, event->sentence.text, own, false);
}

void launch_take_nodeinfos(struct launch *launch, const void *nodeinfos, size_t size)
{
    struct step *step = launch->step;
    const struct node_map *node_map = &step->plan.node_map;
    struct error error;

    if (launch->stage != EXCHANGING)
        return;
    stage_advance(launch);
    launch->nodeinfos = (struct bytes){ memcpy(allocate(size), nodeinfos, size), size };
    if (step_plan_begin(&step->plan, launch->nodeinfos.data, size, &step->args.settings, &error) <
        0) {
        step_plan_destroy(&step->plan);
        launch_fail_alike(launch, error.text);
        return;
    }
    step->node = node_map_find(node_map, launch->tasks->ranks[0]->number);
    if (step->node < 0 || (uint32_t)node_map->rank_count != agent_args_rank_count(&step->args)) {
        launch_fail(launch,
                    "the exchange found %d of the step's %u ranks; check Slurm's PMIx plugin",
                    node_map->rank_count, agent_args_rank_count(&step->args));
    } else if (node_map->node_count == 1) {
        plan_finish(launch);
    } else {
        probes_start(&launch->probes, launch->tree);
        handshake_listen(launch->tree->handshake, launch->own.listener, NULL);
        tree_start(launch->tree, step->args.exchange == EXCHANGE_DIRECT ? launch->nodeinfos
                                                                        : (struct bytes){ 0 });
    }
}

/* Lets the tasks join the PMIx fence. The node's lowest rank gets the node info to put. */
static void fence_allow(struct launch *launch)
{
    if (launch->stage != EXCHANGING || !launch->may_fence)
        return;
    int fd = sealed_create("gcoll-nodeinfo", launch->nodeinfo, launch->nodeinfo->bytes);

    if (fd < 0)
        launch_fail_here(launch, "the node info cannot be stored: ", errno);
    for (int i = 0; i < launch->tasks->count && fd >= 0; i++)
        if (launch->tasks->sorted[i]->gcoll_task)
            client_send(launch->tasks->sorted[i]->gcoll_task,
                        &(struct message){ .kind = MESSAGE_NODEINFO }, i ? -1 : fd);
}

/* With PMIx the meeting is only a barrier, which the launch can do without. */
static void meeting_settled(struct meeting *meeting, const char *problem)
{
    struct launch *launch = container_of(meeting, struct launch, meeting);

    if (launch->step->args.exchange == EXCHANGE_PMIX && !launch->may_fence) {
        launch->may_fence = true;
        fence_allow(launch);
    } else if (launch->step->args.exchange == EXCHANGE_DIRECT && problem &&
               launch->stage < AGREEING) {
        launch_fail_alone(launch, problem, false);
    }
}

static void meeting_nodeinfos(struct meeting *meeting, const void *nodeinfos, size_t size)
{
    launch_take_nodeinfos(container_of(meeting, struct launch, meeting), nodeinfos, size);
}

/* A node with a problem has no listener. Its node info tells the first node, which ends the launch.
 */
static void meeting_parent(struct meeting *meeting, const uint8_t *public_key)
{
    struct launch *launch = container_of(meeting, struct launch, meeting);

    if (launch->stage == EXCHANGING && launch->own.listener >= 0)
        handshake_listen(launch->tree->handshake, launch->own.listener, public_key);
}

static void tasks_gathered(struct launch *launch)
{
    if (launch->step->args.exchange == EXCHANGE_PMIX)
        own_node_discover(&launch->own);
    tasks_sort(launch->tasks);
    launch->nodeinfo = own_nodeinfo_build(&launch->own, launch->tree->handshake->public_key);
    stage_advance(launch);
    if (step_is_of_one_node(&launch->step->args.task))
        launch_take_nodeinfos(launch, launch->nodeinfo, launch->nodeinfo->bytes);
    else if (launch->step->args.exchange == EXCHANGE_PMIX)
        fence_allow(launch);
    else
        meeting_send_nodeinfo(&launch->meeting, launch->nodeinfo);
}

/* The node's first task has chosen the exchange, and the others learn it here. */
static void task_direct(struct launch *launch, struct task *task)
{
    const char *home = task_variable(task, "HOME");
    struct message join = { .kind = MESSAGE_TASK_JOIN_PMIX };

    if (launch->step->args.exchange != EXCHANGE_PMIX) {
        launch->exchanged++;
        return;
    }
    join.code = home && !user_file_exists(&launch->own.files, home, "/.pmix");
    client_send(task->gcoll_task, &join, -1);
}

static void hello_take(struct launch *launch, struct client *client, int fd)
{
    struct bytes hello;

    if (sealed_map(fd, sizeof(struct task_hello), &hello) < 0) {
        launch_fail_here(launch, "", fd < 0 ? EMFILE : errno);
        failure_tell(launch, client);
    } else if (!(client->task = tasks_take_hello(launch->tasks, hello))) {
        sealed_unmap(&hello);
    } else {
        client->task->gcoll_task = client;
        if (launch->stage == FAILED)
            failure_tell(launch, client);
        if (launch->stage != GATHERING)
            return;
        task_direct(launch, client->task);
        if (launch->tasks->present == launch->tasks->count)
            tasks_gathered(launch);
    }
}

static void networks_send(const struct launch *launch, struct client *client)
{
    const struct step *step = launch->step;
    struct networks networks = { PACKAGE_VERSION, step->args.settings, step->args.ports, 0, 0 };
    const struct rails *rails = &step->plan.ip;
    int filtering[MAX_RAILS] = { 0 };
    struct bytes bytes;
    FILE *stream = allocated(bytes_open(&bytes));

    for (int node = 0; node < step->plan.node_map.node_count; node++) {
        networks.chosen |= rails->chosen[node];
        for (uint64_t set = rails->filtered[node] & rails->present[node]; set; set &= set - 1)
            if (2 * ++filtering[bits_first(set)] > rails->rails[bits_first(set)].node_count)
                networks.filtered |= bit(bits_first(set));
    }
    fwrite(&networks, sizeof(networks), 1, stream);
    fwrite(launch->nodeinfos.data, launch->nodeinfos.size, 1, stream);
    int fd = bytes_seal("gcoll-networks", stream, &bytes);

    if (fd >= 0) {
        message_send(client->watch.fd, &(struct message){ .kind = MESSAGE_NETWORKS }, &fd, 1);
        close(fd);
    }
    client_close(client);
}

void launch_take_message(struct launch *launch, struct client *client,
                         const struct message *message, int fd)
{
    struct task *task = client->task;
    struct bytes nodeinfos = { 0 };

    if (!task) {
        if (message->kind == MESSAGE_TASK_HELLO)
            hello_take(launch, client, fd);
        else if (message->kind == MESSAGE_NETWORKS && launch->stage == LAUNCHED)
            networks_send(launch, client);
    } else if (message->kind == MESSAGE_TASK_EXCHANGED) {
        launch->exchanged += !task->exchanged;
        task->exchanged = true;
        tasks_start_when_ready(launch);
    } else if (message->kind == MESSAGE_LAUNCH_FAILED) {
        launch_fail_here(launch, message->text, 0);
    } else if (message->kind == MESSAGE_NODEINFOS && launch->stage == EXCHANGING) {
        if (sealed_map(fd, 1, &nodeinfos) < 0)
            launch_fail_here(launch, "the node infos cannot be read: ", fd < 0 ? EMFILE : errno);
        else
            launch_take_nodeinfos(launch, nodeinfos.data, nodeinfos.size);
        sealed_unmap(&nodeinfos);
    }
}

/* Says why the launch is late. False if this node only waits for others. */
static bool delay_explain(const struct launch *launch, struct error *cause)
{
    if (launch->stage == AGREEING)
        return tree_explain(launch->tree, cause);
    if (launch->stage != GATHERING)
        return meeting_explain(&launch->meeting, cause);
    error_format(cause, "only %d of the %d tasks on %s have started", launch->tasks->present,
                 launch->tasks->count, launch->step->args.task.node);
    return true;
}

static void deadline_passed(struct timer *timer)
{
    struct launch *launch = container_of(timer, struct launch, deadline);
    const struct agent_args *args = &launch->step->args;
    struct error cause, text;
    bool knows = delay_explain(launch, &cause), agreeing = launch->stage == AGREEING;

    if (!knows && !launch->deadline_extended && (agreeing || launch->meeting.complete)) {
        launch->deadline_extended = true;
        timer_set(timer, BYSTANDER_DELAY_MS);
        return;
    }
    if (!knows && (agreeing || args->exchange == EXCHANGE_DIRECT))
        error_format(&cause, "%s has not heard from all other nodes; check the network",
                     args->task.node);
    else if (!knows)
        error_format(&cause,
                     "%s is still waiting in the exchange; check that every node of the step "
                     "has gcoll in its plugstack.conf",
                     args->task.node);
    error_format(&text, "the launch did not finish within %s=%g: %s",
                 args->task.unasked ? "the site's default-timeout" : "--gcoll-timeout",
                 args->settings.timeout_ms / 1000.0, cause.text);
    if (launch->stage == EXCHANGING)
        launch_fail_alone(launch, text.text, true);
    else
        launch_fail(launch, "%s", text.text);
}

void launch_begin(struct launch *launch, struct step *step, struct programs *programs,
                  void (*launched)(struct launch *launch, const char *outcome))
{
    static const struct meeting_handler handler = { meeting_settled, meeting_nodeinfos,
                                                    meeting_parent, failure_conclude };

    *launch = (struct launch){ step,     programs->tasks, programs->tree,
                               programs, launched,        .failure.kind = MESSAGE_LAUNCH_FAILED };
    launch->stage_began_ns = step->args.started_ns;
    launch->own = (struct own_node){ step, launch->tasks, .listener = -1 };
    launch->deadline = (struct timer){ step->loop, .due = deadline_passed };
    launch->preconnect = (struct timer){ step->loop, .due = preconnect_over };
    timer_set(&launch->deadline, step->args.settings.timeout_ms);
    if (!step_is_of_one_node(&step->args.task))
        meeting_join(&launch->meeting, step, &handler);
    /* With PMIx the tasks wait for an answer to their hellos, so the discovery follows those. */
    if (step->args.problem.text[0])
        launch_fail_alone(launch, step->args.problem.text, false);
    else if (step->args.exchange != EXCHANGE_PMIX)
        own_node_discover(&launch->own);
}
