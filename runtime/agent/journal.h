/* The agent's side of step/journal.h. */
#pragma once

#include "agent/agent.h"

/* Keeps a copy of the descriptor until the task's program ends. */
void journal_keep(struct task *task, int fd);

/* The program has ended: gives its links what it still owed. */
void journal_settle(struct task *task);
