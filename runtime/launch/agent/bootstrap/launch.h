/* A node's way through the launch:
 *
 *   hellos from its tasks, its node info, the exchange, probes, agreement over the tree, the table,
 *   the first links, and a plan for each task. */
#pragma once

#include "launch/agent/client.h"
#include "launch/agent/overlay/event.h"

void launch_begin(void);

/* From a launch program. `fd` is -1 if none came. */
void launch_hear(struct client *client, const struct message *message, int fd);

void launch_hear_event(const struct event *event, bool own);
void launch_task_exited(const struct task *task, int status);

/* Every node has forked its tasks, as far as can be known. */
void launch_roll_called(void);

/* The node infos will come from the agent with this key. */
void launch_await_parent(const uint8_t *public_key);

/* They must last. */
void launch_take_nodeinfos(const void *nodeinfos, size_t size);

/* Every node is ready. */
void launch_go(void);

/* Ends the launch on all the nodes that can be told. One of them prints the sentence. */
void launch_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a failure before the tree, which other nodes may or may not share. */
void launch_fail_alone(const char *text);

/* Lets the tasks go, once it is settled which node speaks. */
void launch_end_in_failure(const char *text, bool speaks);
