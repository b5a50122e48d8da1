/* The life of a request, whether prepared or run at once. */
#pragma once

#include "comm/comm.h"

/* Takes the lock. The call must have been checked. Runs it now if `prepared` is NULL. */
int request_submit(struct gcoll_comm *comm, const struct call *call, gcoll_request **prepared);

/* Frees the requests that the communicator keeps for reuse. */
void requests_forget(struct gcoll_comm *comm);
