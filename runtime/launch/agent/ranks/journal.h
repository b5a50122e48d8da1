/* The agent's side of proto/journal.h. */
#pragma once

#include "launch/agent/agent.h"

/* Keeps a copy of the descriptor until the task's program ends. */
void journal_keep(struct task *task, int fd);

/* The program has ended: gives its links what it still owed. */
void journal_settle(struct task *task);
