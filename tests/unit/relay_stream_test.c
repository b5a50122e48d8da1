/* The relay's streams among many agents in one loop, with few descriptors. Dials are replaced by
 * socket pairs, which are reset at random, and some rails never answer. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "launch/agent/overlay/route.h"
#include "launch/agent/ranks/relay_stream.h"
#include "proto/relay.h"
#include "tests/engine/dice.h"
#include "tests/fuzz/stepped_loop.h"

enum {
    NODES = 12,
    RAILS = 3,
    BUDGET = 2,
    SEEDS = 10,
    RECORDS = 1000,
};

struct dial {
    struct timer timer;
    struct dial **handle;
    struct hello hello;
    dial_callback *done;
    void *context;
    bool connected;
};

static struct agent {
    struct step step;
    struct handshake handshake;
    struct tree tree;
    struct port_states ports;
    struct relay_streams streams;
    uint32_t sent[NODES], received[NODES];
    int dead_rail, undeliverable;
    bool finished;
} agents[SEEDS + 1][NODES], *nodes;

/* While its timer is set, the latest connection passes through this, at 400 kB/s each way. */
static struct {
    struct timer timer;
    int ends[2];
} slow_link;

static uint64_t dice;
static char data[20000];
static int last_fd;

uint64_t ports_down(const struct port_states *states, int node, enum rail_class class)
{
    assert_true(states && node < NODES && class == RAILS_IP);
    return 0;
}

const char *route_tie(const struct step *step, uint32_t rail)
{
    assert_true(step && rail < RAILS);
    return NULL;
}

bool tree_node_has_finished(const struct tree *tree, int node)
{
    return tree && nodes[node].finished;
}

bool dial_is_connected(const struct dial *dial)
{
    return dial && dial->connected;
}

void dial_cancel(struct dial *dial)
{
    if (dial) {
        timer_clear(&dial->timer);
        *dial->handle = NULL;
        free(dial);
    }
}

static void slow_link_advance(struct timer *timer)
{
    char piece[4000];

    for (int i = 0; i < 2; i++) {
        ssize_t bytes = recv(slow_link.ends[i], piece, sizeof(piece), 0);

        if (bytes > 0)
            send(slow_link.ends[!i], piece, bytes, MSG_NOSIGNAL);
    }
    timer_set(timer, 10);
}

/* Returns the descriptor that takes the place of `fd`. */
static int slow_link_insert(int fd)
{
    for (int i = 0; i < 2; i++)
        close(slow_link.ends[i]);
    slow_link.ends[0] = fd;
    return socket_pair(&slow_link.ends[1]);
}

static void dial_advance(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer), copy = *dial;
    const struct service *service = &nodes[copy.hello.to_node].handshake.services[PURPOSE_RELAY];
    int fd = -1, other;

    dial->connected = true;
    if (!copy.connected) {
        timer_set(timer, dice_below(&dice, 3));
        return;
    }
    int reply = nodes[copy.hello.to_node].finished
                    ? -ECONNREFUSED
                    : (int)service->check(service->context, &copy.hello);

    dial_cancel(dial);
    if (reply == REPLY_ACCEPTED) {
        last_fd = fd = socket_pair(&other);
        other = slow_link.timer.at_ms ? slow_link_insert(other) : other;
        service->adopt(service->context, &copy.hello, other);
    }
    copy.done(copy.context, fd, reply);
}

void dial_start(struct handshake *handshake, struct dial **handle, struct hello hello,
                uint32_t timeout_ms, dial_callback *done, void *context)
{
    assert_true(!*handle && timeout_ms > 0);
    hello.from_node = handshake->step->node;
    *handle = allocate(sizeof(**handle));
    **handle = (struct dial){
        { handshake->step->loop, .due = dial_advance }, handle, hello, done, .context = context
    };
    if (nodes[hello.from_node].dead_rail != (int)hello.rail &&
        nodes[hello.to_node].dead_rail != (int)hello.rail)
        timer_set(&(*handle)->timer, dice_below(&dice, 3));
}

static void record_received(struct relay_streams *streams, int node,
                            const struct relay_record *record, size_t bytes)
{
    struct agent *agent = container_of(streams, struct agent, streams);

    assert_int_equal(record->epoch, agent->received[node]++);
    assert_int_equal(record->from_rank, bytes);
    assert_memory_equal(record + 1, data, bytes);
}

static void record_undeliverable(struct relay_streams *streams, const struct relay_record *record)
{
    assert_true(nodes[record->to_rank].finished);
    container_of(streams, struct agent, streams)->undeliverable++;
}

static void record_send(int from, int to)
{
    size_t bytes = dice_magnitude(&dice, 14);

    relay_stream_send(&nodes[from].streams, to,
                      (struct relay_record){ 0, 0, nodes[from].sent[to]++, bytes, to }, data,
                      bytes);
}

/* True once every agent could exit. */
static bool loop_step(void)
{
    bool drained = true;

    loop_drain();
    loop_skip();
    for (int node = 0; node < NODES; node++) {
        assert_in_range(nodes[node].streams.holder_count, 0, 2 * BUDGET);
        drained &= relay_streams_have_drained(&nodes[node].streams);
    }
    return drained;
}

static void agents_start(struct loop *loop)
{
    static uint64_t present[NODES], silent[NODES];

    for (int node = 0; node < NODES; node++) {
        struct agent *agent = &nodes[node];

        present[node] = bit(RAILS) - 1;
        agent->step.loop = loop;
        agent->step.node = node;
        agent->step.args.settings.peer_timeout_ms = 30000;
        agent->step.plan.node_map.node_count = NODES;
        agent->step.plan.ip.present = present;
        agent->step.plan.ip.silent = silent;
        agent->handshake.step = &agent->step;
        agent->tree.handshake = &agent->handshake;
        agent->ports.tree = &agent->tree;
        agent->streams = (struct relay_streams){ &agent->step, &agent->ports, record_received,
                                                 .undeliverable = record_undeliverable };
        agent->dead_rail = dice_below(&dice, 3 * RAILS);
        relay_streams_init(&agent->streams, PURPOSE_RELAY, RELAY_MAX_BYTES);
        agent->streams.budget = BUDGET;
    }
}

static void records_arrive_once_and_in_order(void **state)
{
    (void)state;
    for (int seed = 0; seed < SEEDS; seed++) {
        dice = seed;
        nodes = agents[seed];
        agents_start(loop_reset());
        nodes[0].finished = true;
        for (int i = 0; i < RECORDS; i++) {
            int from = 1 + dice_below(&dice, NODES - 1);

            record_send(from, (from + 1 + dice_below(&dice, NODES - 1)) % NODES);
            if (last_fd && dice_one_in(&dice, 5))
                shutdown(last_fd, SHUT_RDWR);
            for (int steps = dice_below(&dice, 8); steps > 0; steps--)
                loop_step();
        }
        for (int steps = 0; !loop_step(); steps++)
            assert_true(steps < 100000);
        for (int from = 1; from < NODES; from++)
            for (int to = 1; to < NODES; to++)
                assert_int_equal(nodes[to].received[from], nodes[from].sent[to]);
        while (!TAILQ_EMPTY(&nodes->step.loop->timers))
            loop_step();
        for (int from = 1; from < NODES; from++)
            assert_int_equal(nodes[from].undeliverable, nodes[from].sent[0]);
    }
}

/* Each agent's acknowledgements wait for seconds behind its own records. */
static void long_backlogs_cross_on_a_slow_link(void **state)
{
    (void)state;
    nodes = agents[SEEDS];
    agents_start(loop_reset());
    slow_link.timer = (struct timer){ nodes->step.loop, .due = slow_link_advance };
    slow_link.ends[0] = slow_link.ends[1] = -1;
    timer_set(&slow_link.timer, 0);
    for (int i = 0; i < 2 * RECORDS; i++) {
        record_send(0, 1);
        record_send(1, 0);
    }
    while (!loop_step())
        continue;
    assert_int_equal(nodes[0].received[1], 2 * RECORDS);
    assert_int_equal(nodes[1].received[0], 2 * RECORDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(records_arrive_once_and_in_order),
                                        cmocka_unit_test(long_backlogs_cross_on_a_slow_link) };

    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (char)id_derive(0, i);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
