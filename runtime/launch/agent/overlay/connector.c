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
    struct timer look;
    uint32_t node, timeout_ms;
    dial_callback *done;
    void *context;
    uint64_t untried; /* rails */
    enum purpose purpose;
    int started, failed, refused;
    int working; /* how many rails answered the launch's probes */
    int reply;   /* an agent's, if it is not REPLY_ACCEPTED */
    bool connected;
    struct dial *dials[MAX_RAILS];
};

static void attempt_done(void *context, int fd, int reply);

static void attempts_start(struct connector *connector, uint64_t rails)
{
    connector->untried &= ~rails;
    for (; rails; rails &= rails - 1) {
        struct hello hello = { connector->purpose, bits_first(rails), .to_node = connector->node,
                               .cautious = true };

        dial_start(connector->handshake, &connector->dials[connector->started++], hello,
                   connector->timeout_ms, attempt_done, connector);
    }
}

static void attempts_look(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, look);

    for (int i = 0; i < connector->started; i++)
        connector->connected |= dial_is_connected(connector->dials[i]);
    if (!connector->connected)
        attempts_start(connector, connector->untried);
    timer_set(timer, HEAD_START_MS);
}

static int failure_of(const struct connector *connector, int last)
{
    if (connector->reply)
        return connector->reply;
    if (connector->connected && last == -ETIMEDOUT)
        return CONNECTOR_UNANSWERED;
    if (connector->refused >= connector->working)
        return -ECONNREFUSED;
    return connector->refused ? CONNECTOR_PARTLY_REFUSED : last;
}

static void attempt_done(void *context, int fd, int reply)
{
    struct connector *connector = context;

    connector->refused += reply == -ECONNREFUSED;
    if (reply > 0)
        connector->reply = reply;
    if (fd < 0 && (++connector->failed < connector->started || connector->untried)) {
        attempts_start(connector, connector->untried);
        return;
    }
    for (int i = 0; i < connector->started; i++)
        dial_cancel(connector->dials[i]);
    timer_clear(&connector->look);
    connector->done(connector->context, fd, fd < 0 ? failure_of(connector, reply) : reply);
    free(connector);
}

void connector_start_for(enum purpose purpose, struct handshake *handshake, int node,
                         uint32_t timeout_ms, dial_callback *done, void *context)
{
    const struct step *step = handshake->step;
    const struct rails *rails = &step->plan.ip;
    uint64_t common = rails->present[step->node] & rails->present[node];
    uint64_t working = common & ~(rails->silent[step->node] | rails->silent[node]);
    struct connector *connector = allocate(sizeof(*connector));

    assert(common); /* The step plan refuses a step in which two nodes have none. */
    working = working ? working : common;
    *connector = (struct connector){
        handshake, { step->loop, .due = attempts_look }, node, timeout_ms, done, context, common,
        purpose,   .working = bits_count(working)
    };
    attempts_start(connector, bit(bits_first(working)));
    timer_set(&connector->look, HEAD_START_MS);
}

void connector_start(struct handshake *handshake, int node, uint32_t timeout_ms,
                     dial_callback *done, void *context)
{
    connector_start_for(PURPOSE_TREE, handshake, node, timeout_ms, done, context);
}
