/* The tree's connections: the launch barrier, and the flooding of events. */
#include "launch/agent/overlay/tree.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "launch/agent/overlay/connector.h"
#include "util/socket.h"

enum {
    /* An edge ends if its data, or the probe of an idle edge, is not acknowledged for so long. */
    STALL_SECONDS = 1
};

struct edge {
    struct tree *tree;
    struct wire wire;
    LIST_ENTRY(edge) others;
    int node;
    uint32_t duties; /* that were last offered on it */
    bool dialled;    /* by this agent */
    bool heard;      /* a record has come */
};

static struct edge *edge_to(const struct tree *tree, int node)
{
    struct edge *edge;

    LIST_FOREACH (edge, &tree->edges, others)
        if (edge->node == node)
            break;
    return edge;
}

bool tree_has_edge(const struct tree *tree, int node)
{
    return edge_to(tree, node);
}

/* During the launch an edge cannot be replaced, so it gets all of `peer-timeout`. */
static void edge_tune(const struct edge *edge)
{
    const struct tree *tree = edge->tree;
    int fd = edge->wire.watch.fd;

    socket_option_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
                      tree->launched ? STALL_SECONDS * 1000
                                     : (int)tree->step->args.settings.peer_timeout_ms);
    socket_option_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, STALL_SECONDS);
    socket_option_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, STALL_SECONDS);
}

/* `source` is NULL for this agent's own event. */
static void event_flood(struct tree *tree, const struct event *event, const struct edge *source)
{
    struct edge *edge;

    if (!event_store_add(&tree->events, event, tree->step->loop->clock()))
        return;
    LIST_FOREACH (edge, &tree->edges, others)
        if (edge != source && !event->stays)
            wire_send(&edge->wire, RECORD_EVENT, event, event_bytes(event));
    if (!event->stays && (event->kind == EVENT_RANKS_FAILED || event->kind == EVENT_COMM_FAILED)) {
        tree->duties += !source;
        tree->failures++;
        tree->failure_ms = tree->step->loop->clock();
    }
    if (event->kind == EVENT_ALL_READY && tree->step->plan.node_map.nodeinfos) {
        tree->launched = true;
        LIST_FOREACH (edge, &tree->edges, others)
            edge_tune(edge);
        repair_start(tree);
    }
    repair_take_event(tree, event);
    tree->handler->event(tree, event, !source);
}

void tree_send_agreement(struct tree *tree, struct edge *edge, const void *data, size_t size)
{
    struct edge *each;

    LIST_FOREACH (each, &tree->edges, others)
        if (!edge || each == edge)
            wire_send(&each->wire, RECORD_AGREEMENT, data, size);
}

void tree_publish(struct tree *tree, const struct event *event)
{
    event_flood(tree, event, NULL);
}

static void subtree_check(struct tree *tree)
{
    struct edge *upward = edge_to(tree, parent_of(tree->step->node));

    for (int i = 0; i < tree->child_count; i++)
        if (!tree->children[i].ready)
            return;
    if (!tree->self_ready || tree->subtree_told || (tree->step->node > 0 && !upward))
        return;
    tree->subtree_told = true;
    if (upward)
        wire_send(&upward->wire, RECORD_READY, NULL, 0);
    else
        tree_publish(tree, &(struct event){ .kind = EVENT_ALL_READY });
}

/* An agreement has two bits for each member. */
static size_t record_max_bytes(const struct tree *tree)
{
    return sizeof(struct event) + (size_t)tree->step->plan.node_map.rank_count / 4;
}

static void edge_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct edge *edge = container_of(wire, struct edge, wire);
    struct tree *tree = edge->tree;
    struct event event;

    edge->heard = true;
    if (kind == RECORD_EVENT && event_parse(data, bytes, &tree->step->plan.node_map, &event)) {
        event_flood(tree, &event, edge);
    } else if (kind == RECORD_NODEINFOS) {
        tree->handler->nodeinfos(tree, data, bytes);
    } else if (kind == RECORD_HANDOVER && (!tree->leaving || tree->step->node < edge->node)) {
        /* Of two that leave, only the lower takes over, or each might rely on the other. */
        tree->duties++;
        wire_send(wire, RECORD_TAKEN, data, bytes);
    } else if (kind == RECORD_TAKEN && bytes == sizeof(tree->duties)) {
        if (*(const uint32_t *)data == tree->duties)
            tree->duties_taken = tree->duties;
    } else if (kind == RECORD_AGREEMENT) {
        tree->handler->agreement(tree, data, bytes);
    } else if (kind == RECORD_READY) {
        for (int i = 0; i < tree->child_count; i++)
            tree->children[i].ready |= tree->children[i].node == edge->node;
        subtree_check(tree);
    }
    wire->max_bytes = record_max_bytes(tree);
}

/* By a reset, because an orderly close says that the agent has ended. */
static void edge_close(struct edge *edge)
{
    const struct linger reset = { .l_onoff = 1 };

    setsockopt(edge->wire.watch.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    LIST_REMOVE(edge, others);
    wire_close(&edge->wire);
    free(edge);
}

static bool node_is_lost(const struct tree *tree, int node)
{
    return event_store_find(&tree->events,
                            &(struct event){ EVENT_NODE_LOST, .node_lost.node = node });
}

void tree_drop_edges(struct tree *tree, int node)
{
    for (struct edge *edge = LIST_FIRST(&tree->edges), *next; edge; edge = next) {
        next = LIST_NEXT(edge, others);
        if (edge->node == node &&
            (repair_node_has_left(tree, node) ? node_is_lost(tree, node) : edge->dialled))
            edge_close(edge);
    }
}

static void edge_ended(struct wire *wire, int cause)
{
    struct edge *edge = container_of(wire, struct edge, wire);
    struct tree *tree = edge->tree;
    int node = edge->node;
    bool heard = edge->heard;

    edge_close(edge);
    /* Without node infos there is nobody to name or to dial. gcoll-meet reports the parent. */
    if ((uint32_t)node >= (uint32_t)tree->step->plan.node_map.node_count)
        return;
    log_write(&tree->step->log, LEVEL_DEBUG, "the tree edge to node %d has closed", node);
    if (tree->launched)
        repair_edge_ended(tree, node, !heard ? ENOTCONN : cause == EPIPE ? 0 : cause);
    else if (!tree_node_has_finished(tree, node))
        repair_give_up(tree, node, cause);
}

static void edge_add(struct tree *tree, int node, int fd, bool dialled, struct bytes nodeinfos)
{
    static const struct wire_handler handler = { edge_record, edge_ended };
    const struct step *step = tree->step;
    struct edge *edge = allocate(sizeof(*edge));
    const struct kept_event *kept;

    *edge = (struct edge){ .tree = tree, .node = node, .dialled = dialled };
    wire_open(&edge->wire, step->loop, fd, &handler,
              step->plan.node_map.nodeinfos ? record_max_bytes(tree) : MAX_NODEINFOS_BYTES);
    edge_tune(edge);
    LIST_INSERT_HEAD(&tree->edges, edge, others);
    log_write(&step->log, LEVEL_DEBUG, "the tree edge to node %d is open", node);
    if (nodeinfos.data)
        wire_send(&edge->wire, RECORD_NODEINFOS, nodeinfos.data, nodeinfos.size);
    STAILQ_FOREACH (kept, &tree->events.kept, next)
        if (!kept->event.stays)
            wire_send(&edge->wire, RECORD_EVENT, &kept->event, event_bytes(&kept->event));
    repair_edge_opened(tree, node, !LIST_NEXT(edge, others));
    if (!node_is_lost(tree, step->node))
        tree->handler->edge_opened(tree, edge);
}

void tree_add_edge(struct tree *tree, int node, int fd)
{
    edge_add(tree, node, fd, true, (struct bytes){ 0 });
}

/* `cause` is an errno, or 0 while the dial goes on. */
static void unreachable_describe(const struct step *step, int node, int cause, struct error *error)
{
    error_format(error, "node ");
    node_map_describe(&step->plan.node_map, step->node, error);
    error_append(error, " cannot reach ");
    node_map_describe(&step->plan.node_map, node, error);
    error_append(error, "%s%s; check the network and any firewall between them", cause ? ": " : "",
                 cause ? cause_text(step, cause) : "");
}

static void child_dialled(void *context, int fd, int reply)
{
    struct child *child = context;
    struct event failure = { .kind = EVENT_LAUNCH_FAILED };

    child->dialling = false;
    if (fd >= 0) {
        edge_add(child->tree, child->node, fd, true, child->tree->nodeinfos);
        return;
    }
    int cause = reply == CONNECTOR_UNANSWERED                    ? ETIMEDOUT
                : reply > 0 || reply == CONNECTOR_PARTLY_REFUSED ? ECONNREFUSED
                                                                 : -reply;

    unreachable_describe(child->tree->step, child->node, cause, &failure.sentence);
    tree_publish(child->tree, &failure);
}

void tree_start(struct tree *tree, struct bytes nodeinfos)
{
    const struct step *step = tree->step;

    tree->nodeinfos = nodeinfos;
    for (int node = step->node * FAN_OUT + 1;
         parent_of(node) == step->node && node < step->plan.node_map.node_count; node++) {
        struct child *child = &tree->children[tree->child_count++];

        *child = (struct child){ tree, node, .dialling = true };
        connector_start(tree->handshake, node, step->args.settings.timeout_ms, child_dialled,
                        child);
    }
}

void tree_ready(struct tree *tree)
{
    tree->self_ready = true;
    subtree_check(tree);
}

bool tree_explain(const struct tree *tree, struct error *error)
{
    for (int i = 0; i < tree->child_count; i++) {
        if (tree->children[i].dialling) {
            unreachable_describe(tree->step, tree->children[i].node, 0, error);
            return true;
        }
    }
    return false;
}

bool tree_hand_over(struct tree *tree)
{
    struct edge *edge;

    tree->leaving = true;
    if (!tree->launched || tree->duties_taken == tree->duties ||
        repair_node_has_left(tree, tree->step->node))
        return true;
    LIST_FOREACH (edge, &tree->edges, others) {
        if (edge->duties != tree->duties)
            wire_send(&edge->wire, RECORD_HANDOVER, &tree->duties, sizeof(tree->duties));
        edge->duties = tree->duties;
    }
    return tree->repair.whole && LIST_EMPTY(&tree->edges);
}

bool tree_node_has_finished(const struct tree *tree, int node)
{
    const struct event *loss =
        event_store_find(&tree->events, &(struct event){ EVENT_NODE_LOST, .node_lost.node = node });

    return (loss && loss->node_lost.may_have_finished) ||
           event_store_find(&tree->events,
                            &(struct event){ EVENT_NODE_FINISHED, .node_finished.node = node });
}

bool tree_leave(struct tree *tree)
{
    const struct edge *edge;

    tree_publish(tree, &(struct event){ EVENT_NODE_FINISHED,
                                        .node_finished.node = (uint32_t)tree->step->node });
    LIST_FOREACH (edge, &tree->edges, others) {
        int unsent = 0;

        ioctl(edge->wire.watch.fd, SIOCOUTQNSD, &unsent);
        if (edge->wire.output || unsent > 0)
            return false;
    }
    return true;
}

void tree_destroy(struct tree *tree)
{
    for (struct edge *edge = LIST_FIRST(&tree->edges), *next; edge; edge = next) {
        next = LIST_NEXT(edge, others);
        edge_close(edge);
    }
    repair_stop(tree);
    event_store_free(&tree->events);
}

/* The dialer of a second edge may know that the first is dead. */
static enum reply edge_check(void *context, const struct hello *hello)
{
    const struct tree *tree = context;
    int node = (int)hello->from_node;

    if (!tree->launched)
        return edge_to(tree, node) ? REPLY_DUPLICATE : REPLY_ACCEPTED;
    if (node_is_lost(tree, tree->step->node))
        return REPLY_ACCEPTED; /* the dialer then learns that from the events */
    return node_is_lost(tree, node) ? REPLY_ENDED : REPLY_ACCEPTED;
}

static void edge_adopt(void *tree, const struct hello *hello, int fd)
{
    edge_add(tree, (int)hello->from_node, fd, false, (struct bytes){ 0 });
    subtree_check(tree);
}

void tree_init(struct tree *tree, struct handshake *handshake, const struct tree_handler *handler)
{
    *tree = (struct tree){ handshake->step, handshake, .handler = handler };
    STAILQ_INIT(&tree->events.kept);
    handshake->services[PURPOSE_TREE] = (struct service){ tree, edge_check, edge_adopt };
}
