/* Joins each node's modules as agent.c does, and replaces wire.c, connector.c and client.c. */
#include "tests/engine/agents.h"

#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "launch/agent/overlay/connector.h"
#include "launch/agent/ranks/agreement.h"
#include "launch/agent/ranks/notice.h"
#include "tests/engine/dice.h"
#include "util/clock.h"

enum {
    FIRST_FD = 1 << 24, /* no real descriptor has such a number */
    STALL_MS = 1000,
    LEAVE_CHECK_MS = 10,
    LINGER_MS = 3000,
    MAX_CUTS = 8,
};

struct record {
    STAILQ_ENTRY(record) next;
    int64_t due_ms;
    uint32_t kind, bytes;
    uint64_t data[];
};

/* One end of a connection. Ends 2n and 2n + 1 belong together. */
struct end {
    int node;
    struct wire *wire; /* NULL once it is closed */
    STAILQ_HEAD(, record) inbox;
    int64_t last_due_ms, ends_ms; /* the latter is 0 while more may arrive */
    int cause;
    struct timer timer;
};

struct dial {
    LIST_ENTRY(dial) others;
    struct timer timer;
    int from, to, reply;
    uint32_t timeout_ms;
    dial_callback *done;
    void *context;
};

struct agent {
    struct loop loop;
    struct step step;
    struct handshake handshake;
    struct tree tree;
    struct tasks tasks;
    struct notices notices;
    struct agreements agreements;
    struct client *clients;
    struct timer leave;
    int64_t finishing_ms;
    int edges;
    bool ended, powerless;
};

static struct {
    struct step_table *table;
    bool (*tell)(int rank, struct message *message);
    uint64_t dice;
    int count, delay_bits;
    struct agent *each;
    struct nodeinfo **nodeinfos;
    struct end **ends;
    int end_count;
    LIST_HEAD(, dial) dials;
    struct cut {
        int node, other;
        int64_t until_ms;
        bool refuses;
    } cuts[MAX_CUTS];
    int cut_count;
    int64_t due_ns; /* or 0 if it is not known */
    struct agent_figures figures;
} agents;

void fatal(const char *action)
{
    fprintf(stderr, "an agent cannot %s\n", action);
    abort();
}

static int delay_draw(void)
{
    return dice_magnitude(&agents.dice, agents.delay_bits);
}

static void end_schedule(struct end *end)
{
    const struct record *first = STAILQ_FIRST(&end->inbox);

    if (end->wire && (first || end->ends_ms))
        timer_set(&end->timer, clock_ms_until(first ? first->due_ms : end->ends_ms));
}

static void inbox_drop(struct end *end)
{
    for (struct record *record; (record = STAILQ_FIRST(&end->inbox)); free(record))
        STAILQ_REMOVE_HEAD(&end->inbox, next);
}

static void end_due(struct timer *timer)
{
    struct end *end = container_of(timer, struct end, timer);
    struct record *record = STAILQ_FIRST(&end->inbox);

    if (!record) {
        end->wire->handler->ended(end->wire, end->cause);
        return;
    }
    STAILQ_REMOVE_HEAD(&end->inbox, next);
    end_schedule(end);
    assert(record->bytes <= end->wire->max_bytes);
    end->wire->handler->record(end->wire, record->kind, record->data, record->bytes);
    free(record);
}

/* Only an orderly close lets what is under way arrive. */
static void end_finish(struct end *end, int cause)
{
    if (end->ends_ms)
        return;
    if (cause)
        inbox_drop(end);
    end->cause = cause;
    end->ends_ms = clock_ms() + (cause == ETIMEDOUT ? STALL_MS + dice_below(&agents.dice, STALL_MS)
                                                    : delay_draw());
    end_schedule(end);
}

void wire_open(struct wire *wire, struct loop *loop, int fd, const struct wire_handler *handler,
               size_t max_bytes)
{
    struct end *end = agents.ends[fd - FIRST_FD];

    *wire = (struct wire){ { .loop = loop, .fd = fd }, handler, .max_bytes = max_bytes };
    end->wire = wire;
    end_schedule(end);
    if (++agents.each[end->node].edges > agents.figures.most_edges)
        agents.figures.most_edges++;
}

void wire_send(struct wire *wire, uint32_t kind, const void *data, size_t bytes)
{
    struct end *to = agents.ends[(wire->watch.fd - FIRST_FD) ^ 1];
    int64_t due_ms = clock_ms() + delay_draw();

    agents.figures.records++;
    if (to->ends_ms)
        return;
    struct record *record = allocate(sizeof(*record) + bytes);

    to->last_due_ms = due_ms > to->last_due_ms ? due_ms : to->last_due_ms;
    *record = (struct record){ .due_ms = to->last_due_ms, .kind = kind, .bytes = bytes };
    if (bytes)
        memcpy(record->data, data, bytes);
    STAILQ_INSERT_TAIL(&to->inbox, record, next);
    end_schedule(to);
}

void wire_close(struct wire *wire)
{
    int index = wire->watch.fd - FIRST_FD;
    struct end *end = agents.ends[index];

    end->wire = NULL;
    agents.each[end->node].edges--;
    timer_clear(&end->timer);
    end_finish(end, ECONNRESET);
    end_finish(agents.ends[index ^ 1], ECONNRESET);
}

static int end_create(int node)
{
    struct end *end = allocate(sizeof(*end));

    *end = (struct end){ node, .timer = { &agents.each[node].loop, .due = end_due } };
    STAILQ_INIT(&end->inbox);
    if (agents.end_count % 1024 == 0)
        agents.ends = allocated(realloc(agents.ends, (agents.end_count + 1024) * sizeof(end)));
    agents.ends[agents.end_count] = end;
    return FIRST_FD + agents.end_count++;
}

static bool pair_matches(int node, int other, int a, int b)
{
    return (node == a && (other == b || other == ALL_NODES)) ||
           (node == b && (other == a || other == ALL_NODES));
}

/* A negated errno, or 0. */
static int path_check(int from, int to)
{
    for (const struct cut *cut = agents.cuts; cut < agents.cuts + agents.cut_count; cut++)
        if (clock_ms() < cut->until_ms && pair_matches(cut->node, cut->other, from, to))
            return cut->refuses ? -ECONNREFUSED : -ETIMEDOUT;
    return agents.each[to].powerless ? -ETIMEDOUT : agents.each[to].ended ? -ECONNREFUSED : 0;
}

static void dial_due(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);
    const struct service *service = &agents.each[dial->to].handshake.services[PURPOSE_TREE];
    const struct hello hello = { PURPOSE_TREE, .from_node = dial->from, .to_node = dial->to };
    int fd = -1;

    if (!dial->reply && (dial->reply = path_check(dial->from, dial->to)) == -ETIMEDOUT) {
        timer_set(timer, dial->timeout_ms);
        return;
    }
    if (!dial->reply && !(dial->reply = (int)service->check(service->context, &hello))) {
        fd = end_create(dial->from);
        service->adopt(service->context, &hello, end_create(dial->to));
    }
    LIST_REMOVE(dial, others);
    dial->done(dial->context, fd, dial->reply);
    free(dial);
}

void connector_start(struct handshake *handshake, int node, uint32_t timeout_ms,
                     dial_callback *done, void *context)
{
    struct dial *dial = allocate(sizeof(*dial));

    *dial = (struct dial){ .timer = { handshake->step->loop, .due = dial_due },
                           .from = handshake->step->node,
                           .to = node,
                           .timeout_ms = timeout_ms,
                           .done = done,
                           .context = context };
    LIST_INSERT_HEAD(&agents.dials, dial, others);
    timer_set(&dial->timer, 1 + delay_draw());
    agents.figures.dials++;
}

/* Any pointer makes the outbox look as if a message were queued. */
void client_send(struct client *client, const struct message *message, int fd)
{
    struct message copy = *message;

    assert(fd < 0);
    if (!agents.tell((int)client->rank->number, &copy))
        client->outbox.stqh_first = (void *)client;
}

static struct agent *agent_of(struct tree *tree)
{
    return container_of(tree, struct agent, tree);
}

static void tree_event(struct tree *tree, const struct event *event, bool own)
{
    struct event parsed;

    assert(!own || event_parse(event, event_bytes(event), &tree->step->plan.node_map, &parsed));
    notices_tell_all(&agent_of(tree)->notices);
    agreements_take_event(&agent_of(tree)->agreements, event);
}

static void tree_agreement(struct tree *tree, const void *data, size_t size)
{
    agreements_take_record(&agent_of(tree)->agreements, data, size);
}

static void tree_edge_opened(struct tree *tree, struct edge *edge)
{
    agreements_replay(&agent_of(tree)->agreements, edge);
}

static bool tree_node_is_missed(struct tree *tree, int node)
{
    return agreements_miss_node(&agent_of(tree)->agreements, node);
}

static void agent_end(struct agent *agent, int cause)
{
    agent->ended = true;
    for (int i = 0; i < agents.end_count; i++)
        if (agents.ends[i]->node == agent->step.node)
            end_finish(agents.ends[i ^ 1], cause);
    agents.due_ns = 0;
}

static void leave_check(struct timer *timer)
{
    struct agent *agent = container_of(timer, struct agent, leave);
    bool is_out = notices_hand_over(&agent->notices);

    if ((is_out || clock_ms() - agent->finishing_ms > LINGER_MS) && tree_leave(&agent->tree))
        agent_end(agent, 0);
    else
        timer_set(timer, LEAVE_CHECK_MS);
}

static void agent_init(struct agent *agent, int node)
{
    static const struct tree_handler handler = { tree_event, NULL, tree_agreement, tree_edge_opened,
                                                 tree_node_is_missed };
    const struct table_node *entry = &table_nodes(agents.table)[node];
    struct nodeinfo *nodeinfo = allocate(sizeof(*nodeinfo) + sizeof(struct nodeinfo_rank));
    struct step *step = &agent->step;

    agents.nodeinfos[node] = nodeinfo;
    text_copy(nodeinfo->name, sizeof(nodeinfo->name), entry->name);
    nodeinfo_ranks(nodeinfo)->rank = table_order(agents.table)[entry->first];
    agent->loop.clock = clock_ms;
    TAILQ_INIT(&agent->loop.timers);
    step->loop = &agent->loop;
    step->node = node;
    step->plan.table = agents.table;
    step->plan.node_map = (struct node_map){ agents.count, (int)agents.table->rank_count,
                                             (const struct nodeinfo **)agents.nodeinfos };
    step->args.settings.peer_timeout_ms = PEER_TIMEOUT_MS;
    text_copy(step->args.task.node, sizeof(step->args.task.node), entry->name);
    tasks_init(&agent->tasks, (int)entry->count, 1);
    agent->clients = allocate(entry->count * sizeof(*agent->clients));
    for (int local = 0; local < (int)entry->count; local++) {
        struct rank *rank = allocate(sizeof(*rank));

        *rank = (struct rank){ table_order(agents.table)[entry->first + local], local,
                               &agent->tasks.each[local], &agent->clients[local], .programs = 1 };
        agent->tasks.ranks[agent->tasks.rank_count++] = agent->clients[local].rank = rank;
    }
    agent->handshake.step = step;
    agent->leave = (struct timer){ step->loop, .due = leave_check };
    tree_init(&agent->tree, &agent->handshake, &handler);
    notices_init(&agent->notices, &agent->tree, &agent->tasks);
    agreements_init(&agent->agreements, &agent->tree, &agent->tasks);
}

void agents_create(struct step_table *table, uint64_t seed,
                   bool (*tell)(int rank, struct message *message))
{
    memset(&agents, 0, sizeof(agents));
    agents.table = table;
    agents.tell = tell;
    agents.dice = seed;
    agents.delay_bits = dice_below(&agents.dice, 6);
    agents.count = (int)table->node_count;
    agents.each = allocate(agents.count * sizeof(*agents.each));
    agents.nodeinfos = allocate(agents.count * sizeof(*agents.nodeinfos));
    for (int node = 0; node < agents.count; node++)
        agent_init(&agents.each[node], node);
    for (int node = 0; node < agents.count && agents.count > 1; node++) {
        tree_start(&agents.each[node].tree, (struct bytes){ 0 });
        tree_ready(&agents.each[node].tree);
    }
    while (agents_due_ns() != NEVER)
        agents_run_until(agents_due_ns());
    agents.figures = (struct agent_figures){ 0 };
}

void agents_destroy(void)
{
    for (struct agent *agent = agents.each; agent < agents.each + agents.count; agent++) {
        agreements_destroy(&agent->agreements);
        tree_destroy(&agent->tree);
        for (int local = 0; local < agent->tasks.rank_count; local++)
            free(agent->tasks.ranks[local]);
        free(agent->tasks.ranks);
        free(agent->tasks.sorted);
        free(agent->tasks.each);
        free(agent->notices.failed);
        free(agent->clients);
        free(agents.nodeinfos[agent->step.node]);
    }
    for (int i = 0; i < agents.end_count; i++) {
        inbox_drop(agents.ends[i]);
        free(agents.ends[i]);
    }
    for (struct dial *dial = LIST_FIRST(&agents.dials), *next; dial; dial = next) {
        next = LIST_NEXT(dial, others);
        free(dial);
    }
    free(agents.ends);
    free(agents.nodeinfos);
    free(agents.each);
}

static struct timer *timer_next(struct agent *agent)
{
    return agent->ended ? NULL : TAILQ_FIRST(&agent->loop.timers);
}

int64_t agents_due_ns(void)
{
    if (agents.due_ns)
        return agents.due_ns;
    agents.due_ns = NEVER;
    for (int node = 0; node < agents.count; node++) {
        const struct timer *timer = timer_next(&agents.each[node]);

        if (timer && timer->at_ms * MS < agents.due_ns)
            agents.due_ns = timer->at_ms * MS;
    }
    return agents.due_ns;
}

void agents_run_until(int64_t ns)
{
    while (agents_due_ns() <= ns) {
        virtual_ns = agents.due_ns > virtual_ns ? agents.due_ns : virtual_ns;
        for (int node = 0; node < agents.count; node++) {
            for (struct timer *timer;
                 (timer = timer_next(&agents.each[node])) && timer->at_ms <= clock_ms();) {
                timer_clear(timer);
                timer->due(timer);
            }
        }
        agents.due_ns = 0;
    }
    virtual_ns = ns > virtual_ns ? ns : virtual_ns;
}

/* NULL if the program or its agent has ended. */
static struct rank *rank_of(int number, struct agent **agent)
{
    const struct table_rank *entry = &table_ranks(agents.table)[number];

    *agent = &agents.each[entry->node];
    agents.due_ns = 0;
    struct rank *rank = (*agent)->tasks.ranks[entry->local];

    return (*agent)->ended || !rank->program ? NULL : rank;
}

void agents_take_message(int number, const struct message *message, int fd)
{
    struct agent *agent;
    struct rank *rank = rank_of(number, &agent);

    if (rank) {
        notices_take_message(&agent->notices, rank, message);
        agreements_take_message(&agent->agreements, rank, message, fd);
    }
}

void agents_drain(int number)
{
    struct agent *agent;
    struct rank *rank = rank_of(number, &agent);

    if (rank) {
        STAILQ_INIT(&rank->program->outbox);
        notices_tell(&agent->notices, rank);
    }
}

void agents_end_program(int number, bool wrapper_lives, int status)
{
    struct agent *agent;
    struct rank *rank = rank_of(number, &agent);

    if (!rank)
        return;
    rank->program = NULL;
    rank->program_ended_ms = clock_ms();
    rank->task->exited = !wrapper_lives;
    if (!wrapper_lives && status != 0)
        notices_take_failure(&agent->notices, rank, status);
    agreements_look(&agent->agreements);
    for (int local = 0; local < agent->tasks.count; local++)
        if (!agent->tasks.each[local].exited)
            return;
    agent->finishing_ms = clock_ms();
    timer_set(&agent->leave, 0);
}

/* A socket with unread input is reset, and not closed in order. */
void agents_kill(int node, bool kernel_lives)
{
    if (agents.each[node].ended)
        return;
    agents.each[node].powerless = !kernel_lives;
    agent_end(&agents.each[node], !kernel_lives                  ? ETIMEDOUT
                                  : dice_one_in(&agents.dice, 4) ? ECONNRESET
                                                                 : 0);
}

static void connections_break(int node, int other, bool resets)
{
    for (int i = 0; i < agents.end_count; i++)
        if (pair_matches(node, other, agents.ends[i]->node, agents.ends[i ^ 1]->node))
            end_finish(agents.ends[i], resets ? ECONNRESET : ETIMEDOUT);
    agents.due_ns = 0;
}

void agents_cut(int node, int other, int64_t ms, bool refuses)
{
    assert(agents.cut_count < MAX_CUTS);
    agents.cuts[agents.cut_count++] =
        (struct cut){ node, other, ms == NEVER ? NEVER : clock_ms() + ms, refuses };
    connections_break(node, other, refuses);
}

void agents_break_edges(int node, bool resets)
{
    connections_break(node, ALL_NODES, resets);
}

bool agents_has_lost(int node, int other)
{
    const struct event *loss =
        event_store_find(&agents.each[node].tree.events,
                         &(struct event){ EVENT_NODE_LOST, .node_lost.node = other });

    return loss && !loss->node_lost.may_have_finished;
}

bool agents_knows_finished(int node, int other)
{
    return tree_node_has_finished(&agents.each[node].tree, other);
}

struct agent_figures *agents_figures(void)
{
    return &agents.figures;
}
