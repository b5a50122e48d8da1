/* The variables that a task gets: gcoll's own, and those that other libraries need. */
#pragma once

#include <stdio.h>

#include "launch/agent/agent.h"

/* Writes the strings that follow a struct task_plan. */
void exports_write(const struct task *task, uint64_t fabric_rails, FILE *plan);
