/* Parallel connects to another agent, of which the first to succeed is kept. */
#include "launch/agent/overlay/connector.h"

#include <assert.h>
#include <stdlib.h>

#include "util/bits.h"

enum {
    HEAD_START_MS = 50
};

struct connector {
    struct handshake *handshake;
    struct timer head_start;
    uint32_t node, timeout_ms;
    dial_callback *done;
    void *context;
    uint64_t untried; /* rails */
    int started, failed;
    struct dial *dials[MAX_RAILS];
};

static void attempt_done(void *context, int fd, int reply);

static void attempts_start(struct connector *connector, int count)
{
    timer_clear(&connector->head_start);
    for (; connector->untried && count-- > 0; connector->untried &= connector->untried - 1) {
        struct hello hello = { PURPOSE_TREE, bits_first(connector->untried),
                               .to_node = connector->node };

        dial_start(connector->handshake, &connector->dials[connector->started++], hello,
                   connector->timeout_ms, attempt_done, connector);
    }
}

static void head_start_over(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, head_start);

    if (!dial_is_connected(connector->dials[0]))
        attempts_start(connector, MAX_RAILS);
}

static void attempt_done(void *context, int fd, int reply)
{
    struct connector *connector = context;

    if (fd < 0 && (++connector->failed < connector->started || connector->untried)) {
        attempts_start(connector, MAX_RAILS);
        return;
    }
    for (int i = 0; i < connector->started; i++)
        dial_cancel(connector->dials[i]);
    timer_clear(&connector->head_start);
    connector->done(connector->context, fd, reply);
    free(connector);
}

void connector_start(struct handshake *handshake, int node, uint32_t timeout_ms,
                     dial_callback *done, void *context)
{
    const struct step *step = handshake->step;
    const struct rails *rails = &step->plan.ip;
    uint64_t common = rails->present[step->node] & rails->present[node];
    uint64_t working = common & ~(rails->silent[step->node] | rails->silent[node]);
    struct connector *connector = allocate(sizeof(*connector));

    assert(common); /* The step plan refuses a step in which two nodes have none. */
    *connector = (struct connector){
        handshake, { step->loop, .due = head_start_over }, node, timeout_ms, done,
        context,   .untried = working ? working : common
    };
    attempts_start(connector, 1);
    timer_set(&connector->head_start, HEAD_START_MS);
}
