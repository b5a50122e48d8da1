/* Translates one of MPI's collective calls into gcoll's.
 *
 * Every rank must decide alike whether gcoll takes a call. So in a correct program the decision
 * rests only on what MPI requires to be the same on all: the communicator, the collective, and a
 * reduction's type and operation. */
#pragma once

#include "mpi/buffer.h"
#include "mpi/communicator.h"
#include "proto/mpi_env.h"

struct mpi_call {
    enum mpi_collective collective;
    mpi_handle comm;
    struct operand in, out; /* a broadcast has only the second */
    mpi_handle op;
    int root;
};

/* A call that gcoll takes. It must not move, because an empty buffer points into it. */
struct operation {
    enum mpi_collective collective;
    struct communicator *communicator;
    int root;
    gcoll_type type;
    gcoll_op op;
    size_t count;
    struct buffer in, out; /* in place, only one is open */
    bool keeps_output;     /* the program's memory stays as it is */
};

/* These functions return MPI_SUCCESS or an error that they have raised, and the first four also
 * LEFT_TO_MPI. */

int collective_run(const struct mpi_call *call);

/* The same for the commonest call, with a shortcut for buffers that gcoll can use as they are. */
int allreduce_run(REDUCTION_PARAMETERS(int64_t), mpi_handle comm);

/* Counts the call as left. */
int collective_leave(enum mpi_collective collective);

/* Close the operation only if this succeeds. */
int operation_open(struct operation *operation, const struct mpi_call *call);
void operation_close(struct operation *operation);

/* Before and after each run. */
int operation_pack(const struct operation *operation);
int operation_unpack(const struct operation *operation);

/* Returns gcoll's result, and raises nothing. */
int operation_submit(const struct operation *operation, gcoll_request **request);
