/* Resolves a step's configuration (its "terms"): its settings, the site's policy, and how node
 * infos are exchanged. Every task of a step comes to the same result. */
#pragma once

#include "proto/agent_args.h"

/* Fills in the brief from its order and the environment. A fault goes into its `problem`. */
void terms_settle(struct agent_args *agent_args);
