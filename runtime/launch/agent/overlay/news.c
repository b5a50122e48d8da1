#include "launch/agent/overlay/news.h"

#include <search.h>
#include <stdlib.h>

#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/ranks/census.h"
#include "util/clock.h"

/* When a whole job dies, the first few deaths say it all. */
enum {
    MAX_RANK_ENDS = 256,
    MAX_ABSENT_PER_SECOND = 256
};

struct item {
    STAILQ_ENTRY(item) next;
    struct news news;
};

static STAILQ_HEAD(, item) items = STAILQ_HEAD_INITIALIZER(items);
static void *known;

static bool news_is_of_census(const struct news *news)
{
    return news->kind == MESSAGE_CENSUS || news->kind == MESSAGE_ABSENT;
}

static int news_compare(const void *first, const void *second)
{
    const struct news *a = first, *b = second;
    int order = memcmp(
        a, b, news_is_of_census(a) ? offsetof(struct news, comm) : offsetof(struct news, code));

    return order ? order : (a->comm > b->comm) - (a->comm < b->comm);
}

static void task_tell(const struct news *news, void *context)
{
    const struct task *task = context;
    uint32_t epoch = task->programs - 1;
    struct message message = {
        .kind = (uint16_t)news->kind, .code = news->code, .rank = news->rank, .comm = news->comm
    };

    if (news->kind >= NEWS_PROBED || news->kind == MESSAGE_CENSUS || epoch < news->epoch ||
        ((news->kind == MESSAGE_COMM_FAILED || news->kind == MESSAGE_ABSENT) &&
         epoch != news->epoch))
        return;
    memcpy(message.text, news->text, sizeof(message.text));
    client_send(task->program, &message, -1);
}

static bool news_is_too_much(const struct news *news)
{
    static int rank_ends, absent;
    static int64_t second;

    if (news->kind == MESSAGE_RANK_EXITED || news->kind == MESSAGE_RANK_KILLED)
        return rank_ends++ >= MAX_RANK_ENDS;
    if (second != clock_ms() / 1000)
        absent = 0;
    second = clock_ms() / 1000;
    return news->kind == MESSAGE_ABSENT && absent++ >= MAX_ABSENT_PER_SECOND;
}

static void news_take(const struct news *news, bool own)
{
    if (tfind(news, &known, news_compare) || news_is_too_much(news))
        return;
    struct item *item = allocate(sizeof(*item));

    item->news = *news;
    STAILQ_INSERT_TAIL(&items, item, next);
    if (!tsearch(&item->news, &known, news_compare))
        exit(EXIT_FAILURE);
    tree_spread(news);
    for (int i = 0; i < agent.task_count; i++)
        if (agent.tasks[i].program)
            task_tell(news, &agent.tasks[i]);
    if (news->kind == MESSAGE_CENSUS)
        census_answer(news);
    launch_hear_news(news, own);
}

void news_announce(int kind, uint32_t epoch, uint32_t rank, uint64_t comm, int code,
                   const char *text)
{
    struct news news = { kind, epoch, rank, code, comm, "" };

    text_copy(news.text, sizeof(news.text), text);
    news_take(&news, true);
}

void news_receive(const void *data, size_t bytes)
{
    struct news news = { 0 };

    memcpy(&news, data, bytes < sizeof(news) ? bytes : sizeof(news) - 1);
    news.text[sizeof(news.text) - 1] = '\0';
    news_take(&news, false);
}

void news_each(void (*visit)(const struct news *news, void *context), void *context)
{
    const struct item *item;

    STAILQ_FOREACH (item, &items, next)
        visit(&item->news, context);
}

void news_hand_over(struct task *task)
{
    news_each(task_tell, task);
}
