/* Parallel connects to another agent, of which the first to succeed is kept. */
#include "launch/agent/overlay/connector.h"

#include <assert.h>
#include <stdlib.h>

#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    HEAD_START_MS = 50,
    MAX_REDIALS = 3
};

struct attempt {
    struct connector *connector;
    struct way way;
    struct dial *dial;
    int redials;
};

struct connector {
    struct timer head_start;
    enum purpose purpose;
    int count, started, failed, timeout_ms;
    dial_callback *done;
    void *context;
    struct attempt attempts[];
};

static void attempt_done(void *context, int fd, int reply);

static void attempt_start(struct attempt *attempt)
{
    struct greeting greeting = { attempt->connector->purpose, attempt->way.rail, agent.node,
                                 .to_node = attempt->way.node };
    /* A probe is there to try large packets. The tree and the node infos cannot wait for the
     * probe's result, so they use small ones. */
    int fd = greeting.purpose == PURPOSE_PROBE
                 ? route_connect(attempt->way.node, attempt->way.rail)
                 : route_connect_cautiously(attempt->way.node, attempt->way.rail);

    attempt->dial =
        dial_start(fd, &greeting, attempt->connector->timeout_ms, attempt_done, attempt);
}

static void others_start(struct connector *connector)
{
    timer_clear(&connector->head_start);
    while (connector->started < connector->count)
        attempt_start(&connector->attempts[connector->started++]);
}

static void head_start_over(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, head_start);

    if (!connector_is_connected(connector))
        others_start(connector);
}

static void attempt_done(void *context, int fd, int reply)
{
    struct attempt *attempt = context;
    struct connector *connector = attempt->connector;
    dial_callback *done = connector->done;

    attempt->dial = NULL;
    if (reply == -ECONNRESET && attempt->redials++ < MAX_REDIALS) {
        attempt_start(attempt);
    } else if (fd < 0 && ++connector->failed < connector->count) {
        others_start(connector);
    } else {
        context = connector->context;
        connector_cancel(connector);
        done(context, fd, reply);
    }
}

struct connector *connector_start(enum purpose purpose, const struct way *ways, int count,
                                  int timeout_ms, dial_callback *done, void *context)
{
    struct connector *connector =
        allocate(sizeof(*connector) + count * sizeof(connector->attempts[0]));

    *connector = (struct connector){
        { .due = head_start_over }, purpose, count, 1, 0, timeout_ms, done, context
    };
    for (int i = 0; i < count; i++)
        connector->attempts[i] = (struct attempt){ .connector = connector, .way = ways[i] };
    attempt_start(&connector->attempts[0]);
    timer_set(&connector->head_start, HEAD_START_MS);
    return connector;
}

struct connector *connector_to_node(enum purpose purpose, int node, int timeout_ms,
                                    dial_callback *done, void *context)
{
    const struct rails *rails = &agent.step_plan.ip;
    uint64_t common = rails->present[agent.node] & rails->present[node];
    uint64_t working = common & ~(rails->silent[agent.node] | rails->silent[node]);
    struct way ways[MAX_RAILS];
    int count = 0;

    assert(common); /* The step plan refuses a step in which two nodes have none. */
    for (uint64_t set = working ? working : common; set; set &= set - 1)
        ways[count++] = (struct way){ node, bits_first(set) };
    return connector_start(purpose, ways, count, timeout_ms, done, context);
}

bool connector_is_connected(const struct connector *connector)
{
    for (int i = 0; i < connector->started; i++)
        if (connector->attempts[i].dial && dial_is_connected(connector->attempts[i].dial))
            return true;
    return false;
}

void connector_cancel(struct connector *connector)
{
    if (!connector)
        return;
    for (int i = 0; i < connector->started; i++)
        dial_cancel(connector->attempts[i].dial);
    timer_clear(&connector->head_start);
    free(connector);
}
