/* Rail probes: they find out which of this node's candidate rails lead to other nodes, and which
 * of them other libraries could use. On each rail the agent dials at most three of the step's
 * own agents: its two neighbours in the rail's ring, and a distant one. What it finds reaches
 * all nodes as events, so that they agree on the rails. */
#pragma once

#include "launch/agent/overlay/tree.h"
#include "launch/agent/overlay/trial.h"

enum {
    /* Besides both neighbours, a distant node, so that the neighbours' dead ports are not blamed
     * on this node. */
    TARGET_FAR = RING_SIDES,
    TARGETS
};

struct probe {
    struct probes *probes;
    struct dial *dial;
    int node, rail;
    enum probe_result result;
};

struct probes {
    const struct step *step;
    struct tree *tree;
    struct timer patience, crossing;
    int pending;
    uint64_t answered; /* rails */
    struct probe each[MAX_RAILS][TARGETS];
};

/* Probes, and answers other nodes' probes. Publishes the results, and then calls tree_ready(). */
void probes_start(struct probes *probes, struct tree *tree);

/* Notes what a node, this one included, has found. Ignores other kinds of event. */
void probes_record(struct rails *rails, const struct event *event);
