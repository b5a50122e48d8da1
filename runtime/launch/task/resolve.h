/* Resolves a step's configuration: its settings, the site's policy, and how node infos are
 * exchanged. Only a node's first task, which starts the agent, chooses the exchange. */
#pragma once

#include "launch/task/agent_args.h"

/* Fills in the agent arguments from their `task` and the environment. An
 * error goes into `problem`. */
void agent_args_resolve(struct agent_args *agent_args);

/* Whether a file of Open MPI's settings, if it exists, switches the asynchronous modex on. */
bool file_sets_async_modex(const char *directory, const char *name);
