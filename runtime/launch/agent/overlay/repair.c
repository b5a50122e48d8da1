/* Dials the edges that the tree lacks, and judges the nodes that do not answer. */
#include "launch/agent/overlay/repair.h"

#include <stdlib.h>

#include "launch/agent/overlay/connector.h"
#include "launch/agent/overlay/shape.h"
#include "launch/agent/overlay/tree.h"

enum {
    /* Nodes tend to finish together, and then nobody needs a new edge. The lower node of an edge
     * waits as long, so that seldom both dial. */
    DELAY_MS = 100,
    DIAL_MS = 1000,
    REDIAL_MS = 250,
    /* Every rail has been tried by then. The dial goes on, but events do not wait for it. */
    DOUBT_MS = 250,
    /* A firewall that is being reloaded may refuse for a moment. */
    REFUSAL_MS = 5000,
    MAX_SUSPECT_DIALS = 16,
    MAX_LOOKAHEAD = 16,

    /* In repair.left. */
    GONE = 1,
    PASSED_OVER = 2,
};

struct neighbour {
    struct tree *tree;
    TAILQ_ENTRY(neighbour) others;
    int node;
    bool wanted, suspect, dialling;
    bool counted;    /* its dial is among the `suspect_dials` */
    bool stopped;    /* only its kernel answered the last dial */
    int edge_cause;  /* why its last edge ended, or ENOTCONN */
    int64_t next_ms; /* of the next dial */
    int64_t dialled_ms, asked_ms;
    int64_t silent_ms, refusing_ms; /* since when; the latter may be 0 */
};

static int64_t now_of(const struct tree *tree)
{
    return tree->step->loop->clock();
}

static void repair_within(struct tree *tree, int64_t ms)
{
    struct timer *timer = &tree->repair.timer;

    if (!timer->at_ms || timer->at_ms > now_of(tree) + ms)
        timer_set(timer, ms);
}

bool repair_node_has_left(const struct tree *tree, int node)
{
    return tree->repair.left && tree->repair.left[node] & GONE;
}

static void loss_publish(struct tree *tree, int node, int cause, bool stays)
{
    const struct agent_args *args = &tree->step->args;
    const struct nodeinfo *nodeinfo = step_nodeinfo(tree->step, node);
    struct event event = { EVENT_NODE_LOST, stays, .node_lost = { node, cause == ECONNREFUSED } };
    uint32_t rank = nodeinfo_ranks(nodeinfo)[0].rank;

    if (node == tree->step->node)
        error_format(&event.sentence,
                     "the other nodes have given up %s, the node of rank %u, because it did not "
                     "answer them; check the network, or raise GCOLL_PEER_TIMEOUT",
                     nodeinfo->name, rank);
    else if (cause == 0 || cause == ECONNRESET || cause == EPIPE || cause == ECONNREFUSED)
        error_format(&event.sentence,
                     "the gcoll-agent on %s, the node of rank %u, has %s; look in that "
                     "node's logs for a kill or a lack of memory",
                     nodeinfo->name, rank, cause == ECONNREFUSED ? "ended" : "died");
    else
        error_format(&event.sentence,
                     "%s, the node of rank %u, has not answered %s for %g s (%s); check the "
                     "node and the network, or raise GCOLL_PEER_TIMEOUT",
                     nodeinfo->name, rank, args->task.node, args->settings.peer_timeout_ms / 1000.0,
                     strerror(cause));
    tree_publish(tree, &event);
}

void repair_give_up(struct tree *tree, int node, int cause)
{
    loss_publish(tree, node, cause, false);
}

/* An agent that has reached nobody meanwhile may itself be the one that is cut off. */
static bool is_alone_with(const struct neighbour *suspect)
{
    const struct tree *tree = suspect->tree;

    return LIST_EMPTY(&tree->edges) && tree->repair.opened_ms <= suspect->silent_ms;
}

static void suspect_give_up(struct neighbour *suspect, int cause)
{
    suspect->tree->repair.judged_alone |= is_alone_with(suspect);
    loss_publish(suspect->tree, suspect->node, cause, is_alone_with(suspect));
}

/* Data on a fabric does not need the IP network. */
static bool silence_matters(struct tree *tree, int node)
{
    const struct step_table *table = tree->step->plan.table;

    return !table || !table_fabric(table) || tree->handler->is_missed(tree, node);
}

/* Another node may still reach the suspect. */
static void suspect_ask(struct neighbour *suspect)
{
    struct tree *tree = suspect->tree;
    struct event question = { EVENT_NODE_ASKED, .roll_call.node = suspect->node };
    const struct event *last = event_store_find(&tree->events, &question);

    question.roll_call.version = last ? last->roll_call.version + 1 : 1;
    suspect->asked_ms = now_of(tree);
    tree_publish(tree, &question);
}

/* Times count to the start of the dial, because an outage may have ended since. */
static void suspect_judge(struct neighbour *suspect, int reply)
{
    struct tree *tree = suspect->tree;
    int64_t timeout_ms = tree->step->args.settings.peer_timeout_ms;
    int64_t tried_ms = suspect->dialled_ms;
    bool refused = reply == -ECONNREFUSED || reply == CONNECTOR_PARTLY_REFUSED;
    /* One that finishes says so on its edges. Without an edge, that may have been missed. */
    int refusal_cause = suspect->edge_cause == ECONNRESET ? ECONNRESET : ECONNREFUSED;

    if (reply != -ECONNREFUSED)
        suspect->refusing_ms = 0;
    else if (!suspect->refusing_ms)
        suspect->refusing_ms = tried_ms;
    /* After an outage, the other edges need a moment to open. */
    int64_t counted_ms = tried_ms - (is_alone_with(suspect) ? 2 * REDIAL_MS : 0);

    if (suspect->edge_cause == 0)
        repair_give_up(tree, suspect->node, 0);
    else if (suspect->refusing_ms && counted_ms - suspect->refusing_ms >= REFUSAL_MS)
        suspect_give_up(suspect, refusal_cause);
    else if (counted_ms - suspect->silent_ms >= timeout_ms && silence_matters(tree, suspect->node))
        suspect_give_up(suspect, refused ? refusal_cause : -reply);
    else if (tried_ms - suspect->asked_ms >=
             (timeout_ms < REFUSAL_MS ? timeout_ms : REFUSAL_MS) / 4)
        suspect_ask(suspect);
}

static void neighbour_hear(struct neighbour *neighbour)
{
    neighbour->silent_ms = neighbour->asked_ms = now_of(neighbour->tree);
    neighbour->refusing_ms = 0;
    if (neighbour->edge_cause == 0)
        neighbour->edge_cause = ENOTCONN;
}

static void neighbour_dialled(void *context, int fd, int reply)
{
    struct neighbour *neighbour = context;
    struct tree *tree = neighbour->tree;
    bool judges = !repair_node_has_left(tree, tree->step->node) &&
                  !repair_node_has_left(tree, neighbour->node) &&
                  !tree_has_edge(tree, neighbour->node);

    neighbour->dialling = false;
    neighbour->stopped = reply == CONNECTOR_UNANSWERED;
    neighbour->next_ms = neighbour->dialled_ms + REDIAL_MS;
    tree->repair.suspect_dials -= neighbour->counted;
    repair_within(tree, 0);
    if (fd >= 0) {
        tree_add_edge(tree, neighbour->node, fd);
    } else if (judges && reply == REPLY_ENDED) {
        repair_give_up(tree, tree->step->node, ETIMEDOUT);
    } else if (judges) {
        neighbour->suspect = true;
        if (neighbour->stopped || reply > 0 || descriptors_ran_out(-reply))
            neighbour_hear(neighbour);
        else
            suspect_judge(neighbour, reply);
    }
}

static void neighbour_dial(struct neighbour *neighbour)
{
    struct tree *tree = neighbour->tree;
    /* Each dial takes a place in a stopped agent's backlog. */
    uint32_t patience_ms = neighbour->stopped ? tree->step->args.settings.peer_timeout_ms : 0;

    neighbour->dialling = true;
    neighbour->dialled_ms = now_of(tree);
    tree->repair.suspect_dials += neighbour->counted = neighbour->suspect;
    TAILQ_REMOVE(&tree->repair.neighbours, neighbour, others);
    TAILQ_INSERT_TAIL(&tree->repair.neighbours, neighbour, others);
    if (!neighbour->suspect)
        repair_within(tree, DOUBT_MS);
    connector_start(tree->handshake, neighbour->node, DIAL_MS + patience_ms, neighbour_dialled,
                    neighbour);
}

static void neighbour_doubt(struct neighbour *neighbour)
{
    struct tree *tree = neighbour->tree;

    if (!neighbour->dialling || neighbour->suspect || tree_has_edge(tree, neighbour->node))
        return;
    int64_t left_ms = neighbour->dialled_ms + DOUBT_MS - now_of(tree);

    neighbour->suspect = left_ms <= 0;
    if (left_ms > 0)
        repair_within(tree, left_ms);
}

static void neighbour_want(int node, void *context)
{
    struct tree *tree = context;
    struct neighbour **neighbour = &tree->repair.by_node[node];

    if (!*neighbour) {
        *neighbour = allocate(sizeof(**neighbour));
        **neighbour = (struct neighbour){ tree, .node = node, .edge_cause = ENOTCONN };
        neighbour_hear(*neighbour);
        TAILQ_INSERT_HEAD(&tree->repair.neighbours, *neighbour, others);
    }
    (*neighbour)->wanted = true;
}

/* Passes over the wanted nodes that have no edge. False if there is none. */
static bool missing_pass_over(struct tree *tree)
{
    const struct neighbour *each;
    bool any = false;

    TAILQ_FOREACH (each, &tree->repair.neighbours, others) {
        if (each->wanted && !tree->repair.left[each->node] && !tree_has_edge(tree, each->node)) {
            tree->repair.left[each->node] |= PASSED_OVER;
            any = true;
        }
    }
    return any;
}

/* An agent that is cut off would find the other nodes silent one by one. So the more suspects it
 * has, the more of their successors it tries at once. */
static void neighbours_choose(struct tree *tree)
{
    struct repair *repair = &tree->repair;
    int node_count = tree->step->plan.node_map.node_count, silent = 0, pass = 0;
    struct neighbour *each;

    TAILQ_FOREACH (each, &repair->neighbours, others) {
        each->wanted = false;
        neighbour_doubt(each);
        each->suspect &= !repair_node_has_left(tree, each->node);
        repair->left[each->node] |= each->suspect ? PASSED_OVER : 0;
        silent += each->suspect && !each->refusing_ms;
    }
    do
        shape_neighbours(repair->left, node_count, tree->step->node, neighbour_want, tree);
    while (missing_pass_over(tree) && ++pass <= silent / 2 && pass < MAX_LOOKAHEAD);
    repair->whole = pass == 0;
    TAILQ_FOREACH (each, &repair->neighbours, others)
        repair->left[each->node] &= GONE;
}

static void neighbour_free(struct repair *repair, struct neighbour *neighbour)
{
    repair->by_node[neighbour->node] = NULL;
    TAILQ_REMOVE(&repair->neighbours, neighbour, others);
    free(neighbour);
}

static void repair_run(struct timer *timer)
{
    struct tree *tree = container_of(timer, struct tree, repair.timer);
    struct repair *repair = &tree->repair;

    if (repair_node_has_left(tree, tree->step->node))
        return;
    neighbours_choose(tree);
    for (struct neighbour *each = TAILQ_FIRST(&repair->neighbours), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (each->dialling)
            continue;
        if (!each->wanted && !each->suspect) {
            if (repair->whole || repair_node_has_left(tree, each->node)) {
                tree_drop_edges(tree, each->node);
                neighbour_free(repair, each);
            }
        } else if (tree_has_edge(tree, each->node)) {
            continue;
        } else if (each->next_ms > now_of(tree)) {
            repair_within(tree, each->next_ms - now_of(tree));
        } else if (!each->suspect || repair->suspect_dials < MAX_SUSPECT_DIALS) {
            neighbour_dial(each);
        }
    }
}

void repair_edge_opened(struct tree *tree, int node, bool is_only)
{
    struct neighbour *neighbour = tree->repair.by_node ? tree->repair.by_node[node] : NULL;

    /* A silence says little about a node if this agent reached no other either. */
    if (tree->repair.by_node && is_only) {
        struct neighbour *each;

        TAILQ_FOREACH (each, &tree->repair.neighbours, others)
            if (each->edge_cause != 0 && tree->repair.opened_ms <= each->silent_ms)
                neighbour_hear(each);
    }
    tree->repair.opened_ms = now_of(tree);
    if (tree->repair.judged_alone)
        repair_give_up(tree, tree->step->node, ETIMEDOUT);
    if (!neighbour)
        return;
    neighbour->suspect = false;
    neighbour->edge_cause = ENOTCONN;
    repair_within(tree, 0);
}

void repair_edge_ended(struct tree *tree, int node, int cause)
{
    struct neighbour *neighbour = tree->repair.by_node[node];
    bool waits = cause != 0 && tree->step->node < node;

    if (!neighbour || repair_node_has_left(tree, node))
        return;
    if (neighbour->edge_cause != 0) {
        neighbour_hear(neighbour);
        neighbour->edge_cause = cause;
    }
    neighbour->next_ms = now_of(tree) + (waits ? DELAY_MS : 0);
    tree->repair.whole = false;
    repair_within(tree, 0);
}

void repair_take_event(struct tree *tree, const struct event *event)
{
    struct repair *repair = &tree->repair;

    if (!repair->by_node)
        return;
    if (event->kind == EVENT_NODE_LOST || event->kind == EVENT_NODE_FINISHED) {
        repair->left[event->node_lost.node] = GONE;
        repair->whole &= !repair->by_node[event->node_lost.node];
        repair_within(tree, event->kind == EVENT_NODE_LOST ? 0 : DELAY_MS);
    } else if (event->kind == EVENT_NODE_ASKED && (int)event->roll_call.node == tree->step->node) {
        tree_publish(tree, &(struct event){ EVENT_NODE_ANSWERED, .roll_call = event->roll_call });
    } else if (event->kind == EVENT_NODE_ANSWERED && repair->by_node[event->roll_call.node]) {
        neighbour_hear(repair->by_node[event->roll_call.node]);
    } else if (!repair->whole) {
        repair_within(tree, 0);
    }
}

void repair_start(struct tree *tree)
{
    struct repair *repair = &tree->repair;
    int node_count = tree->step->plan.node_map.node_count;
    const struct kept_event *kept;

    TAILQ_INIT(&repair->neighbours);
    repair->by_node = allocate(node_count * sizeof(*repair->by_node));
    repair->left = allocate(node_count);
    repair->timer = (struct timer){ tree->step->loop, .due = repair_run };
    STAILQ_FOREACH (kept, &tree->events.kept, next)
        if (kept->event.kind == EVENT_NODE_LOST || kept->event.kind == EVENT_NODE_FINISHED)
            repair->left[kept->event.node_lost.node] = GONE;
    neighbours_choose(tree);
    repair_within(tree, 0);
}

void repair_stop(struct tree *tree)
{
    struct repair *repair = &tree->repair;

    for (struct neighbour *each = TAILQ_FIRST(&repair->neighbours), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        free(each);
    }
    timer_clear(&repair->timer);
    free(repair->by_node);
    free(repair->left);
}
