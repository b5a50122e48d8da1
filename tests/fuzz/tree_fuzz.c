/* What an agent's neighbours in the tree say to it, and how they come and go. A record's kind names
 * the neighbour too. The first byte picks the agent's own place. */
#include "launch/agent/overlay/tree.c" /* NOLINT(bugprone-suspicious-include): its state must be reset */

#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

/* Below these, an action is the kind of a record. */
enum action {
    ARRIVE = RECORD_GOODBYE + 2,
    DIAL_SUCCEEDS,
    DIAL_FAILS,
    HANG_UP,
    SELF_READY,
    SELF_LEAVES,
    WAIT,
    ACTION_COUNT
};

enum {
    NODE_COUNT = FAN_OUT + 3, /* so node 1 has two children */
};

struct agent agent;

static struct neighbour {
    struct wire wire;
    dial_callback *dialled; /* while the agent dials it */
    void *context;
    bool said_ready, said_goodbye;
} neighbours[NODE_COUNT];

static int readies, losses;
static bool go_said, went;

static void action_seed(int node, int action)
{
    seed_append_record(node * ACTION_COUNT + action, NULL, 0);
}

void fuzz_seeds(void)
{
    static const struct event event = { MESSAGE_RANK_KILLED, .text = "rank 0 was killed" };

    for (int self = 0; self < NODE_COUNT; self++) {
        int parent = self ? parent_of(self) : 1, first = first_child_of(self);

        seed_append(&(uint8_t){ self }, 1);
        for (int node = first; node < first + FAN_OUT && node < NODE_COUNT; node++) {
            action_seed(node, DIAL_SUCCEEDS);
            action_seed(node, RECORD_READY);
        }
        action_seed(parent, ARRIVE);
        action_seed(self, SELF_READY);
        action_seed(parent, RECORD_GO);
        seed_append_record(parent * ACTION_COUNT + RECORD_EVENT, &event, event_bytes(&event));
        action_seed(parent, self % 2 ? RECORD_GOODBYE : WAIT);
        action_seed(parent, HANG_UP);
        action_seed(self, WAIT);
        action_seed(parent, DIAL_FAILS);
        action_seed(self, WAIT);
        action_seed(0, DIAL_SUCCEEDS);
        action_seed(self, SELF_LEAVES);
        seed_end();
    }
}

static bool subtree_is_ready(void)
{
    for (int node = 1; node < NODE_COUNT; node++)
        if (parent_of(node) == agent.node && !neighbours[node].said_ready)
            return false;
    return self_ready;
}

void launch_go(void)
{
    assert(go_said || (agent.node == 0 && subtree_is_ready()));
    went = true;
}

void launch_fail(const char *format, ...)
{
    (void)format;
    assert(child_count > 0);
}

void event_receive(const void *data, size_t bytes)
{
    struct event event = { 0 };

    assert(bytes <= sizeof(event));
    memcpy(&event, data, bytes);
    event.text[sizeof(event.text) - 1] = '\0';
    tree_spread(&event);
}

/* Each node has the rank of its number. */
void event_announce(int kind, uint32_t epoch, uint32_t rank, uint64_t comm, int code,
                    const char *text)
{
    assert(kind == MESSAGE_NODE_LOST && !epoch && !comm && code == GCOLL_ERR_PEER);
    assert(rank < NODE_COUNT && !neighbours[rank].said_goodbye);
    text_touch(text);
    losses++;
}

void event_each(void (*visit)(const struct event *event, void *context), void *context)
{
    visit(&(struct event){ .text = "old news" }, context);
}

struct connector *connector_to_node(enum purpose purpose, int node, int timeout_ms,
                                    dial_callback *done, void *context)
{
    (void)timeout_ms;
    assert(purpose == PURPOSE_TREE && node >= 0 && node < NODE_COUNT);
    assert(node < agent.node || parent_of(node) == agent.node);
    neighbours[node].dialled = done;
    neighbours[node].context = context;
    return (struct connector *)&neighbours[node];
}

static void neighbour_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    int node = (int)(container_of(wire, struct neighbour, wire) - neighbours);

    assert(kind <= RECORD_GOODBYE && (kind != RECORD_GO || (went && node > agent.node)));
    if (kind == RECORD_READY)
        assert(node == parent_of(agent.node) && subtree_is_ready() && readies++ == 0);
    if (kind == RECORD_EVENT)
        assert(bytes == event_bytes(data));
}

static void neighbour_ended(struct wire *wire, int cause)
{
    assert(cause != EPROTO);
    wire_close(wire);
}

static int neighbour_connect(struct neighbour *neighbour)
{
    static const struct wire_handler handler = { neighbour_record, neighbour_ended };
    int other, fd = socket_pair(&other);

    wire_open(&neighbour->wire, other, &handler, sizeof(struct event));
    neighbour->said_goodbye = false;
    return fd;
}

static void neighbour_hang_up(struct neighbour *neighbour)
{
    int expected = losses + (neighbour->wire.watch.fd >= 0 && !neighbour->said_goodbye);

    wire_close(&neighbour->wire);
    loop_drain();
    assert(losses == expected);
}

static bool action_take(struct record record)
{
    int node = record.kind / ACTION_COUNT, action = record.kind % ACTION_COUNT;
    struct greeting greeting = { .from_node = node, .to_node = agent.node + (record.size > 0) };
    struct neighbour *neighbour = &neighbours[node % NODE_COUNT];
    bool connected = neighbour->wire.watch.fd >= 0, fits = record.size <= sizeof(struct event);
    dial_callback *dialled = neighbour->dialled;

    if (action < ARRIVE && connected) {
        neighbour->said_ready |= fits && action == RECORD_READY;
        neighbour->said_goodbye |= fits && action == RECORD_GOODBYE;
        go_said |= fits && action == RECORD_GO;
        wire_send(&neighbour->wire, action, record.data, record.size);
    } else if (action == ARRIVE && tree_check(&greeting) == REPLY_ACCEPTED) {
        assert(node < NODE_COUNT && !connected && record.size == 0);
        tree_adopt(&greeting, neighbour_connect(neighbour));
    } else if ((action == DIAL_SUCCEEDS || action == DIAL_FAILS) && dialled) {
        int fd = action == DIAL_FAILS || connected ? -1 : neighbour_connect(neighbour);

        neighbour->dialled = NULL;
        dialled(neighbour->context, fd, fd < 0 ? -ETIMEDOUT : REPLY_ACCEPTED);
    } else if (action == HANG_UP) {
        neighbour_hang_up(neighbour);
    } else if (action == SELF_READY) {
        tree_ready();
    } else if (action == SELF_LEAVES) {
        tree_leave();
    } else if (action == WAIT) {
        loop_skip();
    }
    loop_drain();
    return went;
}

static void node_map_make(void)
{
    static const struct nodeinfo *nodeinfos[NODE_COUNT];
    struct nodeinfo_draft draft;

    for (int node = 0; node < NODE_COUNT; node++) {
        nodeinfo_draft_begin(&draft, "n", 1, 0);
        struct nodeinfo *nodeinfo = nodeinfo_draft_end(&draft);

        nodeinfo_tasks(nodeinfo)->rank = node;
        nodeinfos[node] = nodeinfo;
    }
    agent.step_plan.node_map = (struct node_map){ NODE_COUNT, NODE_COUNT, nodeinfos };
}

bool fuzz_input(void *data, size_t size)
{
    if (size == 0)
        return false;
    if (!agent.step_plan.node_map.nodeinfos)
        node_map_make();
    loop_reset();
    memset(&search, 0, sizeof(search));
    memset(children, 0, sizeof(children));
    for (int node = 0; node < NODE_COUNT; node++)
        neighbours[node] = (struct neighbour){ .wire.watch.fd = -1 };
    child_count = readies = losses = 0;
    self_ready = subtree_told = go_said = went = false;
    agent.node = *(uint8_t *)data % NODE_COUNT;
    tree_start();
    records_each((char *)data + 1, size - 1, action_take);
    for (int node = 0; node < NODE_COUNT; node++)
        neighbour_hang_up(&neighbours[node]);
    assert(LIST_EMPTY(&edges));
    return went;
}
