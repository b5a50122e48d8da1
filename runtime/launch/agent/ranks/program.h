/* The gcoll programs that tasks run. A task's nth program gets the node's nth shared memory. */
#pragma once

#include "launch/agent/client.h"

/* The memory for the tasks' first programs. */
int programs_prepare(struct error *error);

/* May close the client. */
void program_claim(struct client *client, const struct message *claim);

/* Of the task's program in that epoch. NULL before it, and once all the node's have ended. */
const struct activity *program_activity(const struct task *task, uint32_t epoch);

void program_hear(struct task *task, const struct message *message);
void program_closed(struct task *task);
void program_task_exited(struct task *task, int status);

/* The launcher has gone, so every task has. */
void programs_end(void);
