/* Resolves a step's configuration (its "terms"): its settings, the site's policy, and how node
 * infos are exchanged. Every task of a step comes to the same result. */
#pragma once

#include "launch/task/agent_args.h"

/* Fills in the agent arguments from their `order` (the task's arguments) and the environment. An
 * error goes into `problem`. */
void terms_settle(struct agent_args *agent_args);
