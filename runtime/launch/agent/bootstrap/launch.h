/* The launch of one node, as a state machine.
 *
 * GATHERING waits for a hello from each local task, places the tasks and builds the node info.
 * EXCHANGING gets the node info of every node, through PMIx or gcoll-meet. AGREEING probes the
 * rails and waits, over the tree, until all nodes are ready. LINKING builds the step table and
 * opens the first links. Each task then gets its plan and goes on to exec. A failure at any
 * stage, or the deadline, ends the launch with an error message. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/event.h"

void launch_begin(void);

/* Handles a message from gcoll-task or gcoll-pmix. `fd` is -1 if no descriptor came. */
void launch_hear(struct client *client, const struct message *message, int fd);

void launch_hear_event(const struct event *event, bool own);
void launch_task_exited(const struct task *task, int status);

/* Every node has forked its tasks, as far as can be known. */
void launch_roll_called(void);

/* The node infos will come from the agent with this key. */
void launch_await_parent(const uint8_t *public_key);

/* Takes the node infos of all nodes. They are not copied, so the memory must stay valid. */
void launch_take_nodeinfos(const void *nodeinfos, size_t size);

/* Every node is ready: builds the step table and opens the first links. */
void launch_go(void);

/* Ends the launch on all the nodes that can be told. One of them prints the error. */
void launch_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a failure before the tree exists, which other nodes may or may not share. */
void launch_fail_alone(const char *text);

/* Tells the tasks that the launch has failed. `speaks` says whether this node prints the error. */
void launch_end_in_failure(const char *text, bool speaks);
