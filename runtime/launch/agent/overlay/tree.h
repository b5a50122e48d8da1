/* The tree of TCP connections among a step's agents.
 *
 * Each parent dials its children, and in the direct exchange first sends them the node infos.
 * During the launch the tree is a barrier: READY travels up, and the root then publishes
 * EVENT_ALL_READY. Each agent floods every new event to its neighbours, and replays the earlier
 * ones to a new neighbour. An agent says GOODBYE before it exits; a connection that ends without
 * that means a lost node. When a node has gone, its children attach further up. */
#pragma once

#include "launch/agent/overlay/event.h"
#include "launch/agent/overlay/handshake.h"
#include "proto/meeting_record.h"
#include "util/sealed.h"

enum tree_record {
    RECORD_EVENT,     /* a struct event */
    RECORD_NODEINFOS, /* every node's, end to end */
    RECORD_READY,
    RECORD_GOODBYE
};

struct child {
    struct tree *tree;
    int node;
    bool dialling, ready;
};

struct tree_handler {
    /* Called once for each event, be it this agent's `own` or another's. */
    void (*event)(struct tree *tree, const struct event *event, bool own);
    /* The data is unchecked, and lasts until this returns. */
    void (*nodeinfos)(struct tree *tree, const void *nodeinfos, size_t size);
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

    /* The search for a new parent. */
    struct timer search;
    int candidate, next_ancestor, last_other;
    bool searching;
    int64_t orphaned_ms;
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

/* Whether events from here may not yet reach every node, because the parent has just gone. */
bool tree_is_reattaching(const struct tree *tree);

/* Whether the node is known to have finished. The news of it may be lost if many finish at once. */
bool tree_node_has_finished(const struct tree *tree, int node);

/* Tells the step that this node has finished, so that the agent's end is no failure. */
void tree_leave(struct tree *tree);
