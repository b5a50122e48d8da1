/* What steers a communicator's choice of algorithms: GCOLL_ALGORITHM, then the tuning table. */
#pragma once

#include "core/comm.h"

/* Reads and checks GCOLL_ALGORITHM. */
int policy_setup(void);

/* For a communicator whose layout is made. `forced` takes the place of GCOLL_ALGORITHM. */
int policy_make(struct gcoll_comm *comm, const char *forced);
