/* The agreement on who is left of a communicator, for gcoll_comm_shrink().
 *
 * The agents agree for their ranks, so the cost is by node and needs no link. Each keeps a ballot:
 * a round, the members that have been heard in it, and from round 1 on the members to leave out.
 * An agent sends its ballot to its neighbours in the tree when it has changed. A later round
 * replaces an earlier one, and within a round the heard members add up.
 *
 * 1. In round 0, a member is heard when it calls.
 * 2. The leader is the first member that has not ended. Once all are heard or have ended, its agent
 *    proposes to leave out those that have ended, in a round that has the leader's number.
 * 3. A member is heard in that round when its agent has the proposal.
 * 4. Once all are heard or have ended, the leader's agent decides, and the ranks are told.
 *
 * A new leader proposes again what its agent has, if it has a proposal. No rank is told before
 * every possible leader has it, so all get the same, even if those that were told die at once. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/task.h"

/* A RECORD_AGREEMENT. Two sets of members follow, with a bit for each, in whole bytes: those left
 * out, but not in round 0; and those heard, but not in ROUND_DECIDED. */
struct ballot {
    uint64_t id;
    uint32_t epoch, size;
    uint32_t round, reserved;
};

#define ROUND_DECIDED UINT32_MAX

struct agreements {
    struct tree *tree;
    const struct tasks *tasks;
    void *by_id;
    /* A decision is kept for good, since any node may be the last to have it. */
    LIST_HEAD(, agreement) open, decided;
    uint32_t *ended; /* by world rank: the first epoch in which it has not; NULL until one has */
    bool *unreached; /* by node: a rank has failed to reach it; NULL until one has */
    struct timer timer;
};

void agreements_init(struct agreements *agreements, struct tree *tree, const struct tasks *tasks);
void agreements_destroy(struct agreements *agreements);

/* These take any message, any event, and any bytes. */
void agreements_take_message(struct agreements *agreements, struct rank *rank,
                             const struct message *message, int fd);
void agreements_take_event(struct agreements *agreements, const struct event *event);
void agreements_take_record(struct agreements *agreements, const void *data, size_t size);

/* A program or a task of this node has ended. */
void agreements_look(struct agreements *agreements);

/* Sends every ballot on a new edge. */
void agreements_replay(struct agreements *agreements, struct edge *edge);

/* Whether a rank has failed to reach the node, or an agreement may be waiting for it. */
bool agreements_miss_node(const struct agreements *agreements, int node);
