/* What steers a communicator's choice of algorithms: first the override in GCOLL_ALGORITHM, then
 * the tuning table. Where neither applies, the built-in rules of algo/choice.c decide. */
#pragma once

#include "core/comm.h"

/* Reads and checks GCOLL_ALGORITHM. */
int selection_setup(struct context *context);

/* The communicator's layout must exist. `forced`, unless NULL, overrides GCOLL_ALGORITHM. */
int selection_make(struct gcoll_comm *comm, const char *forced);
