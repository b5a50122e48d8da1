/* The tree's connections: the launch barrier, the flooding of events, and reattaching. */
#include "launch/agent/overlay/tree.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "launch/agent/overlay/connector.h"
#include "util/socket.h"

enum {
    /* Nodes tend to finish together, and then nobody needs to attach again. */
    REATTACH_DELAY_MS = 100,
    REATTACH_TIMEOUT_MS = 2000,
};

struct edge {
    struct tree *tree;
    struct wire wire;
    LIST_ENTRY(edge) others;
    int node;
    bool leaving;
};

static struct edge *edge_to(const struct tree *tree, int node)
{
    struct edge *edge;

    LIST_FOREACH (edge, &tree->edges, others)
        if (edge->node == node)
            break;
    return edge;
}

/* `source` is NULL for this agent's own event. */
static void event_flood(struct tree *tree, const struct event *event, const struct edge *source)
{
    struct edge *edge;

    if (!event_store_add(&tree->events, event, tree->step->loop->clock()))
        return;
    LIST_FOREACH (edge, &tree->edges, others)
        if (edge != source)
            wire_send(&edge->wire, RECORD_EVENT, event, event_bytes(event));
    if (tree->search.at_ms)
        timer_set(&tree->search, 0);
    tree->handler->event(tree, event, !source);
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

static void edge_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct edge *edge = container_of(wire, struct edge, wire);
    struct tree *tree = edge->tree;
    struct event event;

    wire->max_bytes = sizeof(event);
    if (kind == RECORD_EVENT && event_parse(data, bytes, &tree->step->plan.node_map, &event)) {
        event_flood(tree, &event, edge);
    } else if (kind == RECORD_NODEINFOS) {
        tree->handler->nodeinfos(tree, data, bytes);
    } else if (kind == RECORD_GOODBYE) {
        edge->leaving = true;
    } else if (kind == RECORD_READY) {
        for (int i = 0; i < tree->child_count; i++)
            tree->children[i].ready |= tree->children[i].node == edge->node;
        subtree_check(tree);
    }
}

static void loss_publish(struct tree *tree, int node, int cause)
{
    const struct agent_args *args = &tree->step->args;
    const struct nodeinfo *nodeinfo = step_nodeinfo(tree->step, node);
    struct event event = { EVENT_NODE_LOST, .node_lost = { node } };

    if (cause == 0 || cause == ECONNRESET || cause == EPIPE)
        error_format(&event.sentence,
                     "the gcoll-agent on %s, the node of rank %u, has died; look in that "
                     "node's logs for a kill or a lack of memory",
                     nodeinfo->name, nodeinfo_tasks(nodeinfo)[0].rank);
    else
        error_format(&event.sentence,
                     "%s, the node of rank %u, has not answered %s for %g s (%s); check the "
                     "node and the network, or raise GCOLL_PEER_TIMEOUT",
                     nodeinfo->name, nodeinfo_tasks(nodeinfo)[0].rank, args->task.node,
                     args->settings.peer_timeout_ms / 1000.0, strerror(cause));
    tree_publish(tree, &event);
}

static void edge_ended(struct wire *wire, int cause)
{
    struct edge *edge = container_of(wire, struct edge, wire);
    struct tree *tree = edge->tree;
    int node = edge->node;
    bool leaving = edge->leaving;

    LIST_REMOVE(edge, others);
    wire_close(wire);
    free(edge);
    /* Without node infos there is nobody to name or to dial. gcoll-meet reports the parent. */
    if ((uint32_t)node >= (uint32_t)tree->step->plan.node_map.node_count)
        return;
    log_write(&tree->step->log, LEVEL_DEBUG, "the tree edge to node %d has closed", node);
    if (!leaving)
        loss_publish(tree, node, cause);
    if (node < tree->step->node) {
        tree->searching = true;
        tree->orphaned_ms = tree->step->loop->clock();
        tree->next_ancestor = parent_of(tree->step->node);
        timer_set(&tree->search, REATTACH_DELAY_MS);
    }
}

static void edge_add(struct tree *tree, int node, int fd, struct bytes nodeinfos)
{
    static const struct wire_handler handler = { edge_record, edge_ended };
    const struct step *step = tree->step;
    struct edge *edge = allocate(sizeof(*edge));
    const struct kept_event *kept;

    /* Agents always read, so data that stays unacknowledged means that the node is cut off. */
    socket_option_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)step->args.settings.peer_timeout_ms);
    *edge = (struct edge){ .tree = tree, .node = node };
    wire_open(&edge->wire, step->loop, fd, &handler,
              step->plan.node_map.nodeinfos ? sizeof(struct event) : MAX_NODEINFOS_BYTES);
    LIST_INSERT_HEAD(&tree->edges, edge, others);
    log_write(&step->log, LEVEL_DEBUG, "the tree edge to node %d is open", node);
    if (nodeinfos.data)
        wire_send(&edge->wire, RECORD_NODEINFOS, nodeinfos.data, nodeinfos.size);
    STAILQ_FOREACH (kept, &tree->events.kept, next)
        wire_send(&edge->wire, RECORD_EVENT, &kept->event, event_bytes(&kept->event));
}

static void search_done(void *context, int fd, int reply)
{
    struct tree *tree = context;

    tree->searching = reply != REPLY_ACCEPTED;
    if (tree->searching)
        timer_set(&tree->search, 0);
    else
        edge_add(tree, tree->candidate, fd, (struct bytes){ 0 });
}

/* An orphan tries its ancestors and then every node before it. Edges thus always lead to a lower
 * number, and the lowest node that is left becomes the root. */
static void search_next(struct timer *timer)
{
    struct tree *tree = container_of(timer, struct tree, search);

    tree->candidate = tree->next_ancestor >= 0 ? tree->next_ancestor : ++tree->last_other;
    tree->next_ancestor = parent_of(tree->next_ancestor);
    tree->searching = tree->candidate < tree->step->node;
    if (tree->searching)
        connector_start(tree->handshake, tree->candidate, REATTACH_TIMEOUT_MS, search_done, tree);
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
        edge_add(child->tree, child->node, fd, child->tree->nodeinfos);
        return;
    }
    unreachable_describe(child->tree->step, child->node, reply < 0 ? -reply : ECONNREFUSED,
                         &failure.sentence);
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

/* The parent's other orphans may be about to attach here. */
bool tree_is_reattaching(const struct tree *tree)
{
    return tree->searching || tree->step->loop->clock() < tree->orphaned_ms + 2 * REATTACH_DELAY_MS;
}

bool tree_node_has_finished(const struct tree *tree, int node)
{
    return event_store_has(&tree->events,
                           &(struct event){ EVENT_NODE_FINISHED, .node_finished = { node } });
}

void tree_leave(struct tree *tree)
{
    struct edge *edge;

    tree_publish(tree, &(struct event){ EVENT_NODE_FINISHED,
                                        .node_finished = { (uint32_t)tree->step->node } });
    LIST_FOREACH (edge, &tree->edges, others)
        wire_send(&edge->wire, RECORD_GOODBYE, NULL, 0);
}

static enum reply edge_check(void *tree, const struct hello *hello)
{
    return edge_to(tree, (int)hello->from_node) ? REPLY_DUPLICATE : REPLY_ACCEPTED;
}

static void edge_adopt(void *tree, const struct hello *hello, int fd)
{
    edge_add(tree, (int)hello->from_node, fd, (struct bytes){ 0 });
    subtree_check(tree);
}

void tree_init(struct tree *tree, struct handshake *handshake, const struct tree_handler *handler)
{
    *tree = (struct tree){ handshake->step, handshake, handler,
                           .search = { handshake->step->loop, .due = search_next } };
    STAILQ_INIT(&tree->events.kept);
    handshake->services[PURPOSE_TREE] = (struct service){ tree, edge_check, edge_adopt };
}
