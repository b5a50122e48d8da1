/* The launch of one node, as a state machine.
 *
 * GATHERING waits for a hello from each local task, places the tasks and builds the node info.
 * EXCHANGING gets the node info of every node, through PMIx or gcoll-meet. AGREEING probes the
 * rails and waits, over the tree, until all nodes are ready. LINKING builds the step table and
 * opens the first links. Each task then gets its plan and goes on to exec. A failure at any
 * stage, or the deadline, ends the launch with an error message. */
#pragma once

#include "launch/agent/bootstrap/meeting.h"
#include "launch/agent/bootstrap/probe.h"
#include "launch/agent/bootstrap/task_plan.h"
#include "launch/agent/ranks/program.h"

enum launch_stage {
    GATHERING,
    EXCHANGING,
    AGREEING,
    LINKING,
    LAUNCHED,
    FAILING, /* waiting to hear whether this node prints the error */
    FAILED
};

struct launch {
    struct step *step;
    struct tasks *tasks;
    struct tree *tree;
    struct programs *programs;
    /* The tasks have their plans. The text says how the launch went. */
    void (*launched)(struct launch *launch, const char *outcome);
    struct own_node own;
    struct meeting meeting;
    struct probes probes;

    enum launch_stage stage;
    int64_t stage_began_ns;
    struct phase_time phases[LAUNCHED];
    struct timer deadline, preconnect;
    struct nodeinfo *nodeinfo; /* this node's */
    struct bytes nodeinfos;    /* all nodes', into which the step plan points */
    int exchanged;
    bool may_fence; /* every node has forked its tasks, as far as can be known */
    bool linked, deadline_extended;
    struct message failure;
    bool failure_is_unprinted;
};

void launch_begin(struct launch *launch, struct step *step, struct programs *programs,
                  void (*launched)(struct launch *launch, const char *outcome));

/* Handles a message from gcoll-task, gcoll-pmix or `gcoll check`. `fd` is -1 if no descriptor came.
 */
void launch_take_message(struct launch *launch, struct client *client,
                         const struct message *message, int fd);

void launch_take_event(struct launch *launch, const struct event *event, bool own);

/* Copies and checks the node infos of all nodes. */
void launch_take_nodeinfos(struct launch *launch, const void *nodeinfos, size_t size);

/* Ends the launch, unless it is over, on all the nodes that can be told. One prints the error. */
void launch_fail(struct launch *launch, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
