/* What an agent's neighbours in the tree say to it, and how they come and go. A record's kind names
 * the neighbour too. The first byte picks the agent's own place. */
#include <unistd.h>

#include "launch/agent/overlay/connector.h"
#include "launch/agent/overlay/tree.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

/* Below these, an action is the kind of a record. */
enum action {
    ARRIVE = RECORD_AGREEMENT + 2,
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
    MAX_RECORD_BYTES = sizeof(struct event) + NODE_COUNT / 4
};

static struct step step;
static struct handshake handshake = { .step = &step };
static struct tree tree;

static struct neighbour {
    struct wire wire;
    dial_callback *dialled; /* while the agent dials it */
    void *context;
    bool said_ready;
} neighbours[NODE_COUNT];

static int readies;
static bool lost[NODE_COUNT], event_said, went;

static void action_seed(int node, int action)
{
    seed_append_record(node * ACTION_COUNT + action, NULL, 0);
}

void fuzz_seeds(void)
{
    static const struct event event = { EVENT_RANKS_FAILED, .group = { .ranks = 1, .status = 9 } },
                              all_ready = { .kind = EVENT_ALL_READY };

    for (int self = 0; self < NODE_COUNT; self++) {
        int parent = self ? parent_of(self) : 1, first = self * FAN_OUT + 1;

        seed_append(&(uint8_t){ self }, 1);
        for (int node = first; node < first + FAN_OUT && node < NODE_COUNT; node++) {
            action_seed(node, DIAL_SUCCEEDS);
            action_seed(node, RECORD_READY);
        }
        action_seed(parent, ARRIVE);
        action_seed(parent, RECORD_NODEINFOS);
        action_seed(self, SELF_READY);
        seed_append_record(parent * ACTION_COUNT + RECORD_EVENT, &all_ready,
                           event_bytes(&all_ready));
        seed_append_record(parent * ACTION_COUNT + RECORD_EVENT, &event, event_bytes(&event));
        action_seed(parent, self % 2 ? RECORD_AGREEMENT : WAIT);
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
        if (parent_of(node) == step.node && !neighbours[node].said_ready)
            return false;
    return tree.self_ready;
}

static void event_take(struct tree *of, const struct event *event, bool own)
{
    assert(of == &tree && (own || event_said));
    text_touch(event->sentence.text);
    if (event->kind == EVENT_ALL_READY) {
        assert(!went && (!own || (step.node == 0 && subtree_is_ready())));
        went = true;
    } else if (event->kind == EVENT_NODE_LOST) {
        uint32_t node = event->node_lost.node;

        assert(node < NODE_COUNT && !lost[node]);
        lost[node] = true;
    } else {
        assert(!own || (event->kind == EVENT_LAUNCH_FAILED && tree.child_count > 0) ||
               event->kind == EVENT_NODE_FINISHED ||
               (went && (event->kind == EVENT_NODE_ASKED || event->kind == EVENT_NODE_ANSWERED)));
    }
}

static void nodeinfos_take(struct tree *of, const void *nodeinfos, size_t size)
{
    assert(of == &tree && size <= MAX_RECORD_BYTES);
    bytes_touch(nodeinfos, size);
}

static void edge_opened(struct tree *of, struct edge *edge)
{
    tree_send_agreement(of, edge, "ballot", 6);
}

void connector_start(struct handshake *of, int node, uint32_t timeout_ms, dial_callback *done,
                     void *context)
{
    (void)timeout_ms;
    assert(of == &handshake && node >= 0 && node < NODE_COUNT);
    assert(went ? node != step.node : parent_of(node) == step.node);
    neighbours[node].dialled = done;
    neighbours[node].context = context;
}

static void neighbour_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    int node = (int)(container_of(wire, struct neighbour, wire) - neighbours);

    assert(kind <= RECORD_AGREEMENT && (kind != RECORD_NODEINFOS || parent_of(node) == step.node));
    if (kind == RECORD_READY)
        assert(node == parent_of(step.node) && subtree_is_ready() && readies++ == 0);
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

    wire_open(&neighbour->wire, step.loop, other, &handler, sizeof(struct event));
    return fd;
}

static void neighbour_hang_up(struct neighbour *neighbour)
{
    int node = (int)(neighbour - neighbours);
    /* After the launch, an edge is dialled again first. */
    bool expected = lost[node] || (neighbour->wire.watch.fd >= 0 && !went &&
                                   !tree_node_has_finished(&tree, node));

    wire_close(&neighbour->wire);
    loop_drain();
    assert(lost[node] == expected);
}

static bool action_take(struct record record)
{
    int node = record.kind / ACTION_COUNT % NODE_COUNT, action = record.kind % ACTION_COUNT;
    const struct service *service = &handshake.services[PURPOSE_TREE];
    struct hello hello = { .from_node = node };
    struct neighbour *neighbour = &neighbours[node];
    bool connected = neighbour->wire.watch.fd >= 0, fits = record.size <= MAX_RECORD_BYTES;
    dial_callback *dialled = neighbour->dialled;

    if (action < ARRIVE && connected) {
        neighbour->said_ready |= fits && action == RECORD_READY;
        event_said |= fits && action == RECORD_EVENT;
        wire_send(&neighbour->wire, action, record.data, record.size);
    } else if (action == ARRIVE && !connected && service->check(&tree, &hello) == REPLY_ACCEPTED) {
        service->adopt(&tree, &hello, neighbour_connect(neighbour));
    } else if ((action == DIAL_SUCCEEDS || action == DIAL_FAILS) && dialled) {
        int fd = action == DIAL_FAILS || connected ? -1 : neighbour_connect(neighbour);

        neighbour->dialled = NULL;
        dialled(neighbour->context, fd, fd < 0 ? -ETIMEDOUT : REPLY_ACCEPTED);
    } else if (action == HANG_UP) {
        neighbour_hang_up(neighbour);
    } else if (action == SELF_READY) {
        tree_ready(&tree);
    } else if (action == SELF_LEAVES) {
        tree_leave(&tree);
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

        nodeinfo_ranks(nodeinfo)->rank = node;
        nodeinfos[node] = nodeinfo;
    }
    step.plan.node_map = (struct node_map){ NODE_COUNT, NODE_COUNT, nodeinfos };
}

bool fuzz_input(void *data, size_t size)
{
    static const struct tree_handler handler = { event_take, nodeinfos_take, nodeinfos_take,
                                                 .edge_opened = edge_opened };

    if (size == 0)
        return false;
    if (!step.plan.node_map.nodeinfos)
        node_map_make();
    step.loop = loop_reset();
    memset(lost, 0, sizeof(lost));
    for (int node = 0; node < NODE_COUNT; node++)
        neighbours[node] = (struct neighbour){ .wire.watch.fd = -1 };
    readies = 0;
    event_said = went = false;
    step.node = *(uint8_t *)data % NODE_COUNT;
    tree_init(&tree, &handshake, &handler);
    tree_start(&tree, (struct bytes){ "node infos", 10 });
    records_each((char *)data + 1, size - 1, action_take);
    for (int node = 0; node < NODE_COUNT; node++)
        neighbour_hang_up(&neighbours[node]);
    assert(LIST_EMPTY(&tree.edges));
    tree_destroy(&tree);
    return went;
}
