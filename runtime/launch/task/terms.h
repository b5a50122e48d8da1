/* The terms on which a step gets gcoll: its settings, the site's policy, and the exchange. Every
 * task of a step comes to the same. */
#pragma once

#include "proto/brief.h"

/* Fills in the brief from its order and the environment. A fault goes into its `problem`. */
void terms_settle(struct brief *brief);
