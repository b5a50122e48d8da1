/* The agent's side of a rank's journal (proto/journal.h): shared memory that holds what the rank
 * has yet to deliver, so that the agent can send it after the rank's program has ended. */
#pragma once

#include "launch/agent/agent.h"

/* Keeps a copy of the descriptor until the task's program ends. */
void journal_keep(struct task *task, int fd);

/* The program has ended: queues on its links the bytes that it had yet to deliver. */
void journal_settle(struct task *task);
