/* The tree of TCP connections among a step's agents.
 *
 * Each parent dials its children, and in the direct exchange first sends them the node infos.
 * During the launch the tree is a barrier: READY travels up, and the root then publishes
 * EVENT_ALL_READY. Each agent floods every new event to its neighbours, and replays the earlier
 * ones on a new edge, so an edge that fails loses nothing, and no event overtakes one that its
 * origin knew. An edge that ends during the launch fails it; afterwards repair.h replaces it. */
#pragma once

#include "launch/agent/overlay/event.h"
#include "launch/agent/overlay/handshake.h"
#include "launch/agent/overlay/repair.h"
#include "proto/meeting_record.h"
#include "util/sealed.h"

enum tree_record {
    RECORD_EVENT,     /* a struct event */
    RECORD_NODEINFOS, /* every node's, end to end */
    RECORD_READY,
    RECORD_HANDOVER, /* a uint32_t, which RECORD_TAKEN repeats: see tree_hand_over() */
    RECORD_TAKEN,
    RECORD_AGREEMENT /* see ranks/agreement.h */
};

struct child {
    struct tree *tree;
    int node;
    bool dialling, ready;
};

struct edge;

struct tree_handler {
    /* Called once for each event, be it this agent's `own` or another's. */
    void (*event)(struct tree *tree, const struct event *event, bool own);
    /* The data is unchecked, and lasts until this returns. */
    void (*nodeinfos)(struct tree *tree, const void *nodeinfos, size_t size);
    void (*agreement)(struct tree *tree, const void *data, size_t size);
    /* The edge has been given all events. */
    void (*edge_opened)(struct tree *tree, struct edge *edge);
    /* Whether a rank has failed to reach the node, or a shrink waits for it. */
    bool (*is_missed)(struct tree *tree, int node);
};

struct tree {
    const struct step *step;
    struct handshake *handshake;
    const struct tree_handler *handler;
    struct event_store events;
    LIST_HEAD(, edge) edges;
    struct child children[FAN_OUT];
    int child_count;
    struct bytes nodeinfos; /* for the children, if any */
    bool self_ready, subtree_told;
    bool launched, leaving;
    uint32_t duties, duties_taken; /* counts of what must be handed over, and of what has been */
    uint32_t failures;             /* the step's events of failed ranks and communicators so far */
    int64_t failure_ms;            /* when the last came */
    struct repair repair;
};

void tree_init(struct tree *tree, struct handshake *handshake, const struct tree_handler *handler);

/* Dials this node's children, and sends them `nodeinfos` unless that is empty. The memory must stay
 * valid. A child that cannot be reached fails the launch. */
void tree_start(struct tree *tree, struct bytes nodeinfos);

/* This node is ready. Once all are, every agent gets EVENT_ALL_READY, after all earlier events. */
void tree_ready(struct tree *tree);

/* Names a child that has not been reached yet. False if there is none. */
bool tree_explain(const struct tree *tree, struct error *error);

/* Gives the event to every agent, this one included. Works also before there is any edge. */
void tree_publish(struct tree *tree, const struct event *event);

/* Sends a RECORD_AGREEMENT on one edge, or for NULL on all. */
void tree_send_agreement(struct tree *tree, struct edge *edge, const void *data, size_t size);

/* For an agent that is about to end, while its neighbours may end too. True once the failures that
 * it has published are with an agent that will do the same for them, or no other is left. Until
 * then, call it again a little later. */
bool tree_hand_over(struct tree *tree);

/* Whether the node has finished. If many finish at once and the news is lost, this becomes true a
 * few seconds later, when a neighbour finds that the node's agent no longer listens. */
bool tree_node_has_finished(const struct tree *tree, int node);

/* Tells the step that this node has finished, so that the agent's end is no failure. Returns
 * whether that has left; if not, call it again a little later. */
bool tree_leave(struct tree *tree);

/* Frees all. No dial may be under way. */
void tree_destroy(struct tree *tree);

/* For repair.c. Two nodes may have several edges. */
bool tree_has_edge(const struct tree *tree, int node);
void tree_add_edge(struct tree *tree, int node, int fd);
/* Spares those that the node has dialled, unless it is lost. */
void tree_drop_edges(struct tree *tree, int node);
