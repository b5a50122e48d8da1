/* The process's one rank, for the public functions that are given no communicator. */
#pragma once

#include "core/context.h"

/* Zeroed but for its lock, until the process has attached. */
struct context *process_context(void);

/* Under the lock: attaches the process to the step, unless it is attached. */
int process_join(void);

/* Slurm's name for this node, also before there is a table to tell it. */
const char *own_node_name(void);
