#include "launch/agent/overlay/race.h"

#include <assert.h>
#include <stdlib.h>

#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    HEAD_START_MS = 50,
    MAX_REDIALS = 3
};

struct runner {
    struct race *race;
    struct way way;
    struct dial *dial;
    int redials;
};

struct race {
    struct timer head_start;
    enum purpose purpose;
    int count, started, failed, timeout_ms;
    dial_callback *done;
    void *context;
    struct runner runners[];
};

static void runner_done(void *context, int fd, int verdict);

static void runner_start(struct runner *runner)
{
    struct greeting greeting = { runner->race->purpose, runner->way.rail, agent.node,
                                 .to_node = runner->way.node };
    /* A probe is there to try large packets. The tree and the cards cannot wait for its result. */
    int fd = greeting.purpose == PURPOSE_PROBE
                 ? route_connect(runner->way.node, runner->way.rail)
                 : route_connect_cautiously(runner->way.node, runner->way.rail);

    runner->dial = dial_start(fd, &greeting, runner->race->timeout_ms, runner_done, runner);
}

static void others_start(struct race *race)
{
    timer_clear(&race->head_start);
    while (race->started < race->count)
        runner_start(&race->runners[race->started++]);
}

static void head_start_over(struct timer *timer)
{
    struct race *race = container_of(timer, struct race, head_start);

    if (!race_is_connected(race))
        others_start(race);
}

static void runner_done(void *context, int fd, int verdict)
{
    struct runner *runner = context;
    struct race *race = runner->race;
    dial_callback *done = race->done;

    runner->dial = NULL;
    if (verdict == -ECONNRESET && runner->redials++ < MAX_REDIALS) {
        runner_start(runner);
    } else if (fd < 0 && ++race->failed < race->count) {
        others_start(race);
    } else {
        context = race->context;
        race_cancel(race);
        done(context, fd, verdict);
    }
}

struct race *race_start(enum purpose purpose, const struct way *ways, int count, int timeout_ms,
                        dial_callback *done, void *context)
{
    struct race *race = allocate(sizeof(*race) + count * sizeof(race->runners[0]));

    *race = (struct race){
        { .due = head_start_over }, purpose, count, 1, 0, timeout_ms, done, context
    };
    for (int i = 0; i < count; i++)
        race->runners[i] = (struct runner){ .race = race, .way = ways[i] };
    runner_start(&race->runners[0]);
    timer_set(&race->head_start, HEAD_START_MS);
    return race;
}

struct race *race_to_node(enum purpose purpose, int node, int timeout_ms, dial_callback *done,
                          void *context)
{
    const struct rails *rails = &agent.survey.ip;
    uint64_t common = rails->present[agent.node] & rails->present[node];
    uint64_t working = common & ~(rails->silent[agent.node] | rails->silent[node]);
    struct way ways[MAX_RAILS];
    int count = 0;

    assert(common); /* The survey refuses a step in which two nodes have none. */
    for (uint64_t set = working ? working : common; set; set &= set - 1)
        ways[count++] = (struct way){ node, bits_first(set) };
    return race_start(purpose, ways, count, timeout_ms, done, context);
}

bool race_is_connected(const struct race *race)
{
    for (int i = 0; i < race->started; i++)
        if (race->runners[i].dial && dial_is_connected(race->runners[i].dial))
            return true;
    return false;
}

void race_cancel(struct race *race)
{
    if (!race)
        return;
    for (int i = 0; i < race->started; i++)
        dial_cancel(race->runners[i].dial);
    timer_clear(&race->head_start);
    free(race);
}
