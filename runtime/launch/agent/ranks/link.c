/* Opens, accepts and retires the links of this node's ranks. */
#include "launch/agent/ranks/link.h"

#include <search.h>
#include <stdlib.h>

#include "launch/agent/client.h"
#include "launch/agent/overlay/route.h"
#include "launch/agent/ranks/drain.h"
#include "util/bits.h"

enum {
    /* How long the peer's own dial is waited for, when it is that side's turn. */
    AWAIT_MS = 1000,
    MAX_REDIALS = 5,
    MAX_PRECONNECTS = 64,
};

struct link_key {
    uint32_t epoch, own_rank, peer_rank, rail;
};

struct link {
    struct link_key key;
    struct task *task;
    LIST_ENTRY(link) siblings;
    int fd; /* -1 until it is open */
    struct dial *dial;
    struct timer turn;
    int redials;
    bool preconnecting;
    struct bytes owed;
};

static void *links_by_key;

static struct {
    int pending;
    struct timer limit;
    void (*done)(void);
} preconnect;

static int key_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct link_key));
}

static struct link *link_find(struct link_key key)
{
    struct link **found = tfind(&key, &links_by_key, key_compare);

    return found ? *found : NULL;
}

static void link_stop_dialling(struct link *link)
{
    dial_cancel(link->dial);
    link->dial = NULL;
    timer_clear(&link->turn);
    if (link->preconnecting && --preconnect.pending == 0 && preconnect.limit.at_ms)
        timer_set(&preconnect.limit, 0);
    link->preconnecting = false;
}

static void link_destroy(struct link *link)
{
    link_stop_dialling(link);
    tdelete(link, &links_by_key, key_compare);
    LIST_REMOVE(link, siblings);
    free(link);
}

static void link_tell(struct link *link, enum message_kind kind, const char *cause)
{
    const struct task *task = link->task;
    struct message message = { .kind = kind, .rank = link->key.peer_rank, .rail = link->key.rail };

    text_copy(message.text, sizeof(message.text), cause);
    if (!task->program || link->key.epoch + 1 != task->programs)
        return;
    client_send(task->program, &message, link->fd);
}

static void link_open(struct link *link, int fd)
{
    link_stop_dialling(link);
    link->fd = fd;
    link_tell(link, MESSAGE_LINK, "");
}

static void link_dial(struct link *link);

static void link_dialled(void *context, int fd, int reply)
{
    struct link *link = context;
    struct error cause;

    link->dial = NULL;
    if (fd >= 0) {
        link_open(link, fd);
    } else if (reply == REPLY_DUPLICATE && link->redials++ < MAX_REDIALS) {
        timer_set(&link->turn, AWAIT_MS);
    } else if (reply == -ECONNRESET && link->redials++ < MAX_REDIALS) {
        link_dial(link);
    } else {
        /* Nobody listens once a node's last task has ended. */
        bool ended = reply == REPLY_ENDED || reply == -ECONNREFUSED;

        error_format(&cause, "no link could be opened (%s)",
                     cause_text(reply < 0 ? -reply : ETIMEDOUT));
        link_tell(link, ended ? MESSAGE_LINK_ENDED : MESSAGE_LINK_FAILED, cause.text);
        link_destroy(link);
    }
}

static void link_dial(struct link *link)
{
    const struct link_key *key = &link->key;
    uint32_t node = table_ranks(agent.step_plan.table)[key->peer_rank].node;
    struct greeting greeting = { PURPOSE_LINK, key->rail,     agent.node,     node,
                                 key->epoch,   key->own_rank, key->peer_rank, 0 };

    link->dial = dial_start(route_connect((int)node, (int)key->rail), &greeting,
                            (int)agent.agent_args.settings.peer_timeout_ms, link_dialled, link);
}

static void link_turn(struct timer *timer)
{
    link_dial(container_of(timer, struct link, turn));
}

static struct link *link_create(struct task *task, struct link_key key)
{
    struct link *link = allocate(sizeof(*link));

    *link = (struct link){ .key = key, .task = task, .fd = -1, .turn = { .due = link_turn } };
    LIST_INSERT_HEAD(&task->links, link, siblings);
    if (!tsearch(link, &links_by_key, key_compare))
        exit(EXIT_FAILURE);
    return link;
}

void link_want(struct task *task, uint32_t epoch, uint32_t rank, uint32_t rail)
{
    const struct step_table *table = agent.step_plan.table;
    struct link_key key = { epoch, task->rank, rank, rail };
    struct link *link = link_find(key);

    if (link && link->fd >= 0)
        link_tell(link, MESSAGE_LINK, "");
    else if (!link && rank < table->rank_count && !task_of_rank(rank) && rail < MAX_RAILS &&
             bits_have(table_pair_rails(table, (int)task->rank, (int)rank), (int)rail))
        link_dial(link_create(task, key));
}

static struct link_key key_of_greeting(const struct greeting *greeting)
{
    return (struct link_key){ greeting->epoch, greeting->to_rank, greeting->from_rank,
                              greeting->rail };
}

/* When both sides dial at once, the lower rank's connection is kept. */
enum reply link_check(const struct greeting *greeting)
{
    const struct task *task = task_of_rank(greeting->to_rank);
    const struct link *link = link_find(key_of_greeting(greeting));

    if (!task || task_has_ended(task, greeting->epoch))
        return REPLY_ENDED;
    if (link && (link->fd >= 0 || (link->dial && greeting->to_rank < greeting->from_rank)))
        return REPLY_DUPLICATE;
    return REPLY_ACCEPTED;
}

void link_adopt(const struct greeting *greeting, int fd)
{
    struct link_key key = key_of_greeting(greeting);
    struct link *link = link_find(key);

    route_adopt(fd, greeting->rail);
    link_open(link ? link : link_create(task_of_rank(greeting->to_rank), key), fd);
}

static void preconnect_over(struct timer *timer)
{
    (void)timer;
    preconnect.done();
}

static void preconnect_add(struct task *task, uint32_t rank)
{
    int rail = table_pair_first_rail(agent.step_plan.table, (int)task->rank, (int)rank);
    struct link_key key = { 0, task->rank, rank, rail };

    if (link_find(key))
        return;
    struct link *link = link_create(task, key);

    link->preconnecting = true;
    preconnect.pending++;
    if (task->rank < rank)
        link_dial(link);
    else
        timer_set(&link->turn, AWAIT_MS);
}

/* Recursive doubling and binomial trees pair the same local rank on nodes that differ in one bit.
 */
void links_preconnect(void (*done)(void))
{
    const struct step_table *table = agent.step_plan.table;
    int distances = 64 - __builtin_clzll(table->node_count);
    /* Most steps that did not ask for gcoll will never use a link. */
    int most = agent.agent_args.order.unasked ? 0 : MAX_PRECONNECTS / distances;

    for (int local = 0; local < agent.task_count && local < most; local++) {
        for (uint32_t distance = 1; distance < table->node_count; distance *= 2) {
            uint32_t node = agent.node ^ distance;

            if (node < table->node_count && (uint32_t)local < table_nodes(table)[node].count)
                preconnect_add(agent.by_rank[local],
                               table_order(table)[table_nodes(table)[node].first + local]);
        }
    }
    preconnect.done = done;
    preconnect.limit.due = preconnect_over;
    timer_set(&preconnect.limit, preconnect.pending ? AWAIT_MS : 0);
}

void links_hand_over(struct task *task)
{
    struct link *link;

    LIST_FOREACH (link, &task->links, siblings)
        if (link->fd >= 0)
            link_tell(link, MESSAGE_LINK, "");
}

void link_owe(struct task *task, uint32_t rank, uint32_t rail, const void *data, size_t size)
{
    struct link *link = link_find((struct link_key){ task->programs - 1, task->rank, rank, rail });

    if (!link || link->fd < 0)
        return;
    if (!(link->owed.data = realloc(link->owed.data, link->owed.size + size)))
        exit(EXIT_FAILURE);
    memcpy((char *)link->owed.data + link->owed.size, data, size);
    link->owed.size += size;
}

void links_retire(struct task *task)
{
    for (struct link *link = LIST_FIRST(&task->links), *next; link; link = next) {
        next = LIST_NEXT(link, siblings);
        if (!task_has_ended(task, link->key.epoch))
            continue;
        if (link->fd >= 0)
            drain_add(link->fd, link->owed);
        link_destroy(link);
    }
}
