/* The terms on which a step gets gcoll: its settings, the site's policy, and the exchange. Every
 * task of a step comes to the same. */
#pragma once

#include "proto/agent_args.h"

/* Fills in the brief from its order and the environment. A fault goes into its `problem`. */
void terms_settle(struct agent_args *agent_args);
