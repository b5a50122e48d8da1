/* Stores events, drops duplicates and excess, and passes the rest on. */
#include "launch/agent/overlay/event.h"

#include <search.h>
#include <stdlib.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/ranks/stragglers.h"
#include "util/clock.h"

/* When a whole job dies, the first few deaths say it all. */
enum {
    MAX_RANK_ENDS = 256,
    MAX_ABSENT_PER_SECOND = 256
};

struct item {
    STAILQ_ENTRY(item) next;
    struct event event;
};

static STAILQ_HEAD(, item) items = STAILQ_HEAD_INITIALIZER(items);
static void *known;

static bool event_is_of_stragglers(const struct event *event)
{
    return event->kind == MESSAGE_STRAGGLERS || event->kind == MESSAGE_ABSENT;
}

static int event_compare(const void *first, const void *second)
{
    const struct event *a = first, *b = second;
    int order = memcmp(a, b,
                       event_is_of_stragglers(a) ? offsetof(struct event, comm)
                                                 : offsetof(struct event, code));

    return order ? order : (a->comm > b->comm) - (a->comm < b->comm);
}

static void task_tell(const struct event *event, void *context)
{
    const struct task *task = context;
    uint32_t epoch = task->programs - 1;
    struct message message = {
        .kind = (uint16_t)event->kind, .code = event->code, .rank = event->rank, .comm = event->comm
    };

    if (event->kind >= EVENT_PROBED || event->kind == MESSAGE_STRAGGLERS || epoch < event->epoch ||
        ((event->kind == MESSAGE_COMM_FAILED || event->kind == MESSAGE_ABSENT) &&
         epoch != event->epoch))
        return;
    memcpy(message.text, event->text, sizeof(message.text));
    client_send(task->program, &message, -1);
}

static bool event_is_too_much(const struct event *event)
{
    static int rank_ends, absent;
    static int64_t second;

    if (event->kind == MESSAGE_RANK_EXITED || event->kind == MESSAGE_RANK_KILLED)
        return rank_ends++ >= MAX_RANK_ENDS;
    if (second != clock_ms() / 1000)
        absent = 0;
    second = clock_ms() / 1000;
    return event->kind == MESSAGE_ABSENT && absent++ >= MAX_ABSENT_PER_SECOND;
}

static void event_take(const struct event *event, bool own)
{
    if (tfind(event, &known, event_compare) || event_is_too_much(event))
        return;
    struct item *item = allocate(sizeof(*item));

    item->event = *event;
    STAILQ_INSERT_TAIL(&items, item, next);
    if (!tsearch(&item->event, &known, event_compare))
        exit(EXIT_FAILURE);
    tree_spread(event);
    for (int i = 0; i < agent.task_count; i++)
        if (agent.tasks[i].program)
            task_tell(event, &agent.tasks[i]);
    if (event->kind == MESSAGE_STRAGGLERS)
        stragglers_answer(event);
    launch_hear_event(event, own);
}

void event_announce(int kind, uint32_t epoch, uint32_t rank, uint64_t comm, int code,
                    const char *text)
{
    struct event event = { kind, epoch, rank, code, comm, "" };

    text_copy(event.text, sizeof(event.text), text);
    event_take(&event, true);
}

void event_receive(const void *data, size_t bytes)
{
    struct event event = { 0 };

    memcpy(&event, data, bytes < sizeof(event) ? bytes : sizeof(event) - 1);
    event.text[sizeof(event.text) - 1] = '\0';
    event_take(&event, false);
}

void event_each(void (*visit)(const struct event *event, void *context), void *context)
{
    const struct item *item;

    STAILQ_FOREACH (item, &items, next)
        visit(&item->event, context);
}

void event_hand_over(struct task *task)
{
    event_each(task_tell, task);
}
