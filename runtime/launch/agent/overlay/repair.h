/* Keeps the tree whole after the launch, and decides when a node is lost.
 *
 * Each agent wants an edge to the neighbours that shape.h gives it, and both ends dial one that is
 * missing. A node that a dial does not soon reach is a suspect: the tree closes up around it,
 * so that events go on, and it is dialled until it answers or is given up. So every node is watched
 * by another, also if its neighbours die with it.
 *
 * A suspect is lost
 * - at once, if its kernel closed the edge, as it does when the agent is killed;
 * - after a few seconds in which every rail refuses;
 * - after `peer-timeout` in which it answers neither a dial nor a question over the tree. In a step
 *   with a fabric, a rank must also have failed to reach it, or a shrink must wait for it.
 * A loss is final: a lost node that comes back is turned away. An agent that has given nodes up
 * while it reached none keeps that to itself, and gives itself up if it reaches one after all. */
#pragma once

#include "launch/agent/overlay/event.h"

struct tree;

struct repair {
    TAILQ_HEAD(, neighbour) neighbours; /* those dialled longest ago first */
    struct neighbour **by_node;         /* NULL until the launch is over */
    uint8_t *left;                      /* by node, for shape.h */
    struct timer timer;
    int suspect_dials;
    int64_t opened_ms; /* of the latest edge */
    bool judged_alone;
    bool whole; /* every neighbour that is no suspect has an edge */
};

/* The launch is over. */
void repair_start(struct tree *tree);

/* Frees all. No dial may be under way. */
void repair_stop(struct tree *tree);

void repair_take_event(struct tree *tree, const struct event *event);
void repair_edge_opened(struct tree *tree, int node, bool is_only);

/* `cause` is an errno, or 0 if the other end closed the edge. */
void repair_edge_ended(struct tree *tree, int node, int cause);

/* Words and publishes the loss. */
void repair_give_up(struct tree *tree, int node, int cause);

/* Whether the node is lost or has finished. */
bool repair_node_has_left(const struct tree *tree, int node);
