/* A node's way through the launch:
 *
 *   hellos from its tasks, its card, the exchange, probes, agreement over the tree, the table,
 *   the first links, and a plan for each task. */
#pragma once

#include "agent/client.h"
#include "agent/news.h"

void launch_begin(void);

/* From a launch program. `fd` is -1 if none came. */
void launch_hear(struct client *client, const struct message *message, int fd);

void launch_hear_news(const struct news *news, bool own);
void launch_task_exited(const struct task *task, int status);

/* Every node is ready. */
void launch_go(void);

/* Ends the launch on all the nodes that can be told. This node prints the sentence. */
void launch_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
