/* Making and freeing communicators. Neither needs any communication. */
#pragma once

#include "core/comm.h"

/* `members` are world ranks, or NULL for all. Takes them over, also on failure. */
int comm_make(struct context *context, uint64_t id, const char *name, int *members, int size,
              struct gcoll_comm **comm);

/* Makes the communicator's layout and its selection of algorithms. */
int comm_lay_out(struct gcoll_comm *comm);

/* Drops one holder, and frees the communicator with the last. */
void comm_release(struct gcoll_comm *comm);
