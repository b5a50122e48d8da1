/* Notices of failures, between this node's programs and the tree's events.
 *
 * Every failed task is published, in one event with the others that fail alike at about that time.
 * A program is told from the tree's store of events, and only as fast as it reads, so one that does
 * not read costs no memory. It is told only of communicators that it may be a member of. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/tree.h"
#include "launch/agent/task.h"

struct notices {
    struct tree *tree;
    const struct tasks *tasks;
    struct rank_group *failed; /* not yet published; room for one for each rank */
    int failed_count;
    struct timer pause; /* set while further failures must wait */
};

void notices_init(struct notices *notices, struct tree *tree, const struct tasks *tasks);

/* Takes any message of the rank's program. */
void notices_take_message(struct notices *notices, const struct rank *rank,
                          const struct message *message);

/* The rank's task has ended with a `status` other than 0, as from wait(). Once for each rank. */
void notices_take_failure(struct notices *notices, const struct rank *rank, int status);

/* Sends the rank's program what it has yet to hear, until its socket is full. */
void notices_tell(const struct notices *notices, struct rank *rank);
void notices_tell_all(const struct notices *notices);

/* Publishes the failures that wait for more of their kind. */
void notices_flush(struct notices *notices);

/* As tree_hand_over(), but also for failures that have yet to be published. */
bool notices_hand_over(const struct notices *notices);
