/* The tree's connections: the launch barrier, the flooding of events, and reattaching. */
#include "launch/agent/overlay/tree.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "gcoll.h"
#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/overlay/connector.h"
#include "launch/agent/overlay/tree_shape.h"
#include "proto/wire.h"
#include "util/clock.h"

enum {
    /* Nodes tend to finish together, and then nobody needs to attach again. */
    REATTACH_DELAY_MS = 100,
    REATTACH_TIMEOUT_MS = 2000,
};

enum record_kind {
    RECORD_EVENT,
    RECORD_READY,
    RECORD_GO,
    RECORD_GOODBYE
};

struct edge {
    struct wire wire;
    LIST_ENTRY(edge) others;
    int node;
    bool leaving;
};

struct child {
    struct connector *connector;
    int node;
    bool ready;
};

static LIST_HEAD(, edge) edges;
static struct child children[FAN_OUT];
static int child_count;
static bool self_ready, subtree_told;

static struct edge *edge_to(int node)
{
    struct edge *edge;

    LIST_FOREACH (edge, &edges, others)
        if (edge->node == node)
            break;
    return edge;
}

static void go(void)
{
    struct edge *edge;

    LIST_FOREACH (edge, &edges, others)
        if (edge->node > agent.node)
            wire_send(&edge->wire, RECORD_GO, NULL, 0);
    launch_go();
}

static void subtree_check(void)
{
    struct edge *upward = edge_to(parent_of(agent.node));

    for (int i = 0; i < child_count; i++)
        if (!children[i].ready)
            return;
    if (!self_ready || subtree_told || (agent.node > 0 && !upward))
        return;
    subtree_told = true;
    if (upward)
        wire_send(&upward->wire, RECORD_READY, NULL, 0);
    else
        go();
}

static void edge_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct edge *edge = container_of(wire, struct edge, wire);

    if (kind == RECORD_EVENT) {
        event_receive(data, bytes);
    } else if (kind == RECORD_GO) {
        go();
    } else if (kind == RECORD_GOODBYE) {
        edge->leaving = true;
    } else if (kind == RECORD_READY) {
        for (int i = 0; i < child_count; i++)
            children[i].ready |= children[i].node == edge->node;
        subtree_check();
    }
}

/* An orphan tries its ancestors and then every node before it. Edges thus always lead to a lower
 * number, and the lowest node that is left becomes the root. */
static struct {
    struct timer timer;
    int ancestor, other;
    bool active;
    int64_t began_ms;
} search;

static void edge_add(int node, int fd);

static void search_done(void *context, int fd, int reply)
{
    (void)reply;
    search.active = fd < 0;
    if (fd >= 0)
        edge_add((int)(intptr_t)context, fd);
    else
        timer_set(&search.timer, 0);
}

static void search_next(struct timer *timer)
{
    int node = search.ancestor >= 0 ? search.ancestor : ++search.other;

    (void)timer;
    search.ancestor = parent_of(search.ancestor);
    search.active = node < agent.node;
    if (search.active)
        connector_to_node(PURPOSE_TREE, node, REATTACH_TIMEOUT_MS, search_done,
                          (void *)(intptr_t)node);
}

static void loss_announce(int node, int cause)
{
    const struct nodeinfo *nodeinfo = agent_nodeinfo(node);
    struct error text;

    if (cause == 0 || cause == ECONNRESET || cause == EPIPE)
        error_format(&text,
                     "the gcoll-agent on %s, the node of rank %u, has died; look in that "
                     "node's logs for a kill or a lack of memory",
                     nodeinfo->name, nodeinfo_tasks(nodeinfo)[0].rank);
    else
        error_format(&text,
                     "%s, the node of rank %u, has not answered %s for %g s (%s); check the "
                     "node and the network, or raise GCOLL_PEER_TIMEOUT",
                     nodeinfo->name, nodeinfo_tasks(nodeinfo)[0].rank, agent.agent_args.order.node,
                     agent.agent_args.settings.peer_timeout_ms / 1000.0, strerror(cause));
    event_announce(MESSAGE_NODE_LOST, 0, nodeinfo_tasks(nodeinfo)[0].rank, 0, GCOLL_ERR_PEER,
                   text.text);
}

static void edge_ended(struct wire *wire, int cause)
{
    struct edge *edge = container_of(wire, struct edge, wire);
    int node = edge->node;
    bool leaving = edge->leaving;

    LIST_REMOVE(edge, others);
    wire_close(wire);
    free(edge);
    if (!leaving)
        loss_announce(node, cause);
    if (node < agent.node) {
        search.active = true;
        search.began_ms = clock_ms();
        search.timer.due = search_next;
        search.ancestor = parent_of(agent.node);
        timer_set(&search.timer, REATTACH_DELAY_MS);
    }
}

static void edge_tell(const struct event *event, void *edge)
{
    wire_send(&((struct edge *)edge)->wire, RECORD_EVENT, event, event_bytes(event));
}

static void edge_add(int node, int fd)
{
    static const struct wire_handler handler = { edge_record, edge_ended };
    struct edge *edge = allocate(sizeof(*edge));
    unsigned timeout_ms = agent.agent_args.settings.peer_timeout_ms;

    /* Agents always read, so data that stays unacknowledged means that the node is cut off. */
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout_ms, sizeof(timeout_ms));
    edge->node = node;
    wire_open(&edge->wire, fd, &handler, sizeof(struct event));
    LIST_INSERT_HEAD(&edges, edge, others);
    event_each(edge_tell, edge);
}

static void unreachable_describe(int node, struct error *error)
{
    error_format(error, "node ");
    node_map_describe(&agent.step_plan.node_map, agent.node, error);
    error_append(error, " cannot reach ");
    node_map_describe(&agent.step_plan.node_map, node, error);
}

static void child_dialled(void *context, int fd, int reply)
{
    struct child *child = context;
    struct error error;

    child->connector = NULL;
    if (fd >= 0) {
        edge_add(child->node, fd);
        return;
    }
    unreachable_describe(child->node, &error);
    launch_fail("%s: %s; check the network and any firewall between them", error.text,
                cause_text(reply < 0 ? -reply : ECONNREFUSED));
}

void tree_start(void)
{
    int first = first_child_of(agent.node);

    for (; child_count < FAN_OUT && first + child_count < agent.step_plan.node_map.node_count;
         child_count++) {
        struct child *child = &children[child_count];

        child->node = first + child_count;
        child->connector =
            connector_to_node(PURPOSE_TREE, child->node, (int)agent.agent_args.settings.timeout_ms,
                              child_dialled, child);
    }
}

void tree_ready(void)
{
    self_ready = true;
    subtree_check();
}

bool tree_explain(struct error *error)
{
    for (int i = 0; i < child_count; i++) {
        if (children[i].connector) {
            unreachable_describe(children[i].node, error);
            error_append(error, "; check the network and any firewall between them");
            return true;
        }
    }
    return false;
}

void tree_spread(const struct event *event)
{
    struct edge *edge;

    LIST_FOREACH (edge, &edges, others)
        edge_tell(event, edge);
    if (search.timer.at_ms)
        timer_set(&search.timer, 0);
}

/* The parent's other orphans may be about to attach here. */
bool tree_is_closing_up(void)
{
    return search.active || clock_ms() < search.began_ms + 2 * REATTACH_DELAY_MS;
}

void tree_leave(void)
{
    struct edge *edge;

    LIST_FOREACH (edge, &edges, others)
        wire_send(&edge->wire, RECORD_GOODBYE, NULL, 0);
}

enum reply tree_check(const struct greeting *greeting)
{
    if (greeting->to_node != (uint32_t)agent.node ||
        greeting->from_node >= (uint32_t)agent.step_plan.node_map.node_count)
        return REPLY_ENDED;
    return edge_to((int)greeting->from_node) ? REPLY_DUPLICATE : REPLY_ACCEPTED;
}

void tree_adopt(const struct greeting *greeting, int fd)
{
    edge_add((int)greeting->from_node, fd);
    subtree_check();
}
