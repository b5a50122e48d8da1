#include "agent/launch.h"

#include <sodium.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "agent/link.h"
#include "agent/meeting.h"
#include "agent/own_card.h"
#include "agent/probe.h"
#include "agent/program.h"
#include "agent/release.h"
#include "agent/tree.h"
#include "step/clock.h"

/* A node that knows the cause gets this long to tell those that only wait. */
enum {
    BYSTANDER_DELAY_MS = 500
};

static enum {
    GATHERING,
    EXCHANGING,
    AGREEING,
    LINKING,
    LAUNCHED,
    FAILED
} stage;

static struct phase_time phases[] = {
    [GATHERING] = { "tasks and placement", 0 },
    [EXCHANGING] = { "exchange", 0 },
    [AGREEING] = { "rails", 0 },
    [LINKING] = { "links", 0 },
};

static struct timer deadline;
static struct card *card; /* this node's */
static struct message failure = { .kind = MESSAGE_LAUNCH_FAILED };
static int hellos, exchanged;
static bool linked;

static void stage_advance(void)
{
    static int64_t began_ns;
    int64_t now_ns = clock_ns();

    phases[stage].ms = (double)(now_ns - (began_ns ? began_ns : agent.brief.started_ns)) / 1e6;
    began_ns = now_ns;
    stage++;
}

/* Only one task prints the sentence. */
static void failure_tell(const struct task *task)
{
    if (task->launcher) {
        client_send(task->launcher, &failure, -1);
        failure.text[0] = '\0';
    }
}

static void failure_take(const char *text)
{
    if (stage >= LAUNCHED)
        return;
    stage = FAILED;
    timer_clear(&deadline);
    text_copy(failure.text, sizeof(failure.text), text);
    for (int i = 0; i < agent.task_count; i++)
        failure_tell(&agent.tasks[i]);
}

void launch_fail(const char *format, ...)
{
    struct error error;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof(error.text), format, arguments);
    va_end(arguments);
    if (stage < LAUNCHED)
        news_announce(NEWS_LAUNCH_FAILED, 0, 0, 0, 0, error.text);
}

/* For what every node finds out for itself. */
static void launch_fail_alike(const struct error *error)
{
    failure_take(agent.by_rank[0]->rank == 0 ? error->text : "");
}

void launch_hear_news(const struct news *news, bool own)
{
    if (news->kind == NEWS_RAILS_SILENT && news->rank < (uint32_t)agent.survey.roster.node_count)
        agent.survey.ip.silent[news->rank] = news->comm;
    else if (news->kind == NEWS_NEIGHBOUR_SILENT && news->epoch < RING_SIDES &&
             news->rank < (uint32_t)agent.survey.roster.node_count)
        agent.survey.ip.unreached[news->epoch][news->rank] = news->comm;
    else if (news->kind == NEWS_LAUNCH_FAILED || news->kind == MESSAGE_NODE_LOST)
        failure_take(own ? news->text : "");
}

static void tasks_release_when_ready(void)
{
    struct error error;

    /* Slurm's PMIx server mistakes a late goodbye for the application's, so all must have left. */
    if (stage != LINKING || !linked || exchanged < agent.task_count)
        return;
    stage_advance();
    timer_clear(&deadline);
    if (tasks_release(phases, LAUNCHED, &error) < 0) {
        stage = LINKING;
        launch_fail("on node %s, %s", agent.brief.order.node, error.text);
    }
}

static void links_done(void)
{
    linked = true;
    tasks_release_when_ready();
}

/* Communicator IDs travel in the clear, so they must not give the step's ID away. */
static uint64_t public_id(void)
{
    uint64_t digest[2];

    crypto_generichash((void *)digest, sizeof(digest), (const void *)"table", 5, agent.step_id,
                       STEP_ID_BYTES);
    return digest[0];
}

void launch_go(void)
{
    struct error error;

    if (stage != AGREEING)
        return;
    stage_advance();
    if (survey_finish(&agent.survey, &agent.brief.settings, agent.tuning, public_id(), &error) < 0)
        launch_fail_alike(&error);
    else if (programs_prepare(&error) < 0)
        launch_fail("on node %s, %s", agent.brief.order.node, error.text);
    else
        links_preconnect(links_done);
}

static void probes_done(uint64_t silent)
{
    if (silent)
        news_announce(NEWS_RAILS_SILENT, 0, agent.node, silent, 0, "");
    tree_ready();
}

static void cards_take(const void *cards, size_t size)
{
    static const struct acceptor acceptors[PURPOSE_COUNT] = {
        [PURPOSE_PROBE] = { probe_judge, probe_adopt },
        [PURPOSE_TREE] = { tree_judge, tree_adopt },
        [PURPOSE_LINK] = { link_judge, link_adopt },
    };
    struct error error;

    stage_advance();
    if (survey_begin(&agent.survey, cards, size, &agent.brief.settings, &error) < 0) {
        launch_fail_alike(&error);
        return;
    }
    agent.node = roster_find(&agent.survey.roster, agent.by_rank[0]->rank);
    if (agent.node < 0 ||
        (uint32_t)agent.survey.roster.rank_count != agent.brief.order.world_size) {
        launch_fail("the exchange found %d of the step's %u tasks; check Slurm's PMIx plugin",
                    agent.survey.roster.rank_count, agent.brief.order.world_size);
        return;
    }
    memcpy(agent.step_id, agent_card(0)->random_id, STEP_ID_BYTES);
    if (agent.survey.roster.node_count == 1) {
        launch_go();
        return;
    }
    handshake_listen(own_node.listener, acceptors);
    tree_start();
    probes_start(probes_done);
}

static int task_compare(const void *a, const void *b)
{
    return (int)(*(struct task *const *)a)->rank - (int)(*(struct task *const *)b)->rank;
}

/* The node's lowest rank carries its card. */
static void card_offer(void)
{
    if (stage != EXCHANGING)
        return;
    int fd = sealed_create("gcoll-card", card, card->bytes);

    if (fd < 0)
        launch_fail("on node %s, the card cannot be stored: %s", card->name, cause_text(errno));
    for (int i = 0; i < agent.task_count && fd >= 0; i++)
        if (agent.by_rank[i]->launcher)
            client_send(agent.by_rank[i]->launcher, &(struct message){ .kind = MESSAGE_CARD },
                        i ? -1 : fd);
}

static void tasks_gathered(void)
{
    agent.by_rank = allocate(agent.task_count * sizeof(*agent.by_rank));
    for (int i = 0; i < agent.task_count; i++)
        agent.by_rank[i] = &agent.tasks[i];
    qsort(agent.by_rank, agent.task_count, sizeof(*agent.by_rank), task_compare);
    for (int i = 0; i < agent.task_count; i++)
        agent.by_rank[i]->local = i;
    card = own_card_build();
    if (!card)
        exit(EXIT_FAILURE);
    stage_advance();
    if (agent.brief.exchange == EXCHANGE_PMIX)
        meeting_attend(card_offer);
    else
        cards_take(card, card->bytes);
}

static void hello_take(struct client *client, int fd)
{
    struct bytes bytes;

    if (sealed_map(fd, sizeof(struct task_hello), &bytes) < 0) {
        launch_fail("on node %s, %s", agent.brief.order.node, cause_text(fd < 0 ? EMFILE : errno));
        client_send(client, &failure, -1);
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
    task->hello = bytes;
    task->launcher = client;
    client->task = task;
    if (stage == FAILED)
        failure_tell(task);
    else if (++hellos == agent.task_count)
        tasks_gathered();
}

void launch_hear(struct client *client, const struct message *message, int fd)
{
    struct task *task = client->task;
    struct bytes cards;

    if (!task) {
        if (message->kind == MESSAGE_TASK_HELLO)
            hello_take(client, fd);
    } else if (message->kind == MESSAGE_TASK_EXCHANGED) {
        exchanged += !task->exchanged;
        task->exchanged = true;
        tasks_release_when_ready();
    } else if (message->kind == MESSAGE_LAUNCH_FAILED) {
        launch_fail("on node %s, %s", agent.brief.order.node, message->text);
    } else if (message->kind == MESSAGE_CARDS && stage == EXCHANGING) {
        if (sealed_map(fd, 1, &cards) < 0)
            launch_fail("on node %s, the cards cannot be read: %s", agent.brief.order.node,
                        cause_text(fd < 0 ? EMFILE : errno));
        else
            cards_take(cards.data, cards.size);
    }
}

void launch_task_exited(const struct task *task, int status)
{
    launch_fail("task %d of node %s ended during the launch, with %s %d; see its output",
                (int)(task - agent.tasks), agent.brief.order.node,
                WIFSIGNALED(status) ? "signal" : "status",
                WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

static void deadline_passed(struct timer *timer)
{
    static bool waited;
    const char *node = agent.brief.order.node;
    struct error cause;

    if (stage == GATHERING) {
        error_format(&cause, "only %d of the %d tasks on %s have started", hellos, agent.task_count,
                     node);
    } else if (stage == EXCHANGING || stage == LINKING) {
        error_format(&cause,
                     "%s is still waiting in the exchange; check that every node of the step "
                     "has gcoll in its plugstack.conf",
                     node);
    } else if (!tree_explain(&cause)) {
        if (!waited) {
            waited = true;
            timer_set(timer, BYSTANDER_DELAY_MS);
            return;
        }
        error_format(&cause, "%s has not heard from all other nodes; check the network", node);
    }
    launch_fail("the launch did not finish within --gcoll-timeout=%g: %s",
                agent.brief.settings.timeout_ms / 1000.0, cause.text);
}

void launch_begin(void)
{
    deadline.due = deadline_passed;
    timer_set(&deadline, agent.brief.settings.timeout_ms);
    own_node_discover();
}
