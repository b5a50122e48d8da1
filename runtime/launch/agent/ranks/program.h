/* The gcoll programs that tasks run. A program is a process that has attached to the agent as
 * its task's rank; the attach reply gives it the step table, shared memory and doorbells. A task
 * may run several programs, one after another. The nth programs of all tasks form an epoch,
 * which has its own shared memory on each node. */
#pragma once

#include "launch/agent/client.h"

/* Creates the doorbells, and the shared memory for the tasks' first programs. */
int programs_prepare(struct error *error);

/* Answers an attach request. A refusal closes the client. */
void program_claim(struct client *client, const struct message *claim);

/* The status page of the task's program in that epoch. NULL before the epoch, and once all its
 * programs on this node have ended. */
const struct activity *program_activity(const struct task *task, uint32_t epoch);

void program_hear(struct task *task, const struct message *message);
void program_closed(struct task *task);
void program_task_exited(struct task *task, int status);

/* The launcher has gone, so every task has. */
void programs_end(void);
