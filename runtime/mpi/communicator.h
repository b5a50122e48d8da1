/* gcoll's communicator for each of MPI's, and gcoll's failures as MPI's errors.
 *
 * Duplicates have the same members, and threads may first use them in any order. So the members
 * agree on an ID through MPI, on the communicator itself. The usual constructors do that at once,
 * so that `gcoll status` sees even a first collective; any other communicator's first collective
 * does it. */
#pragma once

#include <stdatomic.h>

#include "gcoll.h"
#include "mpi/functions.h"

struct communicator {
    gcoll_comm *own;   /* NULL if its collectives are left to MPI */
    mpi_handle handle; /* MPI_COMM_SELF once the program has freed it */
    int rank, size;
    _Atomic int holders; /* MPI's handle, and each persistent request */
    _Atomic int error;   /* MPI's code for the failure of `own` */
};

/* A collective over MPI_COMM_WORLD. From then on, communicators are mapped. */
int communicators_open(gcoll_comm *world);
void communicators_close(void);

/* A collective, at its first call for `comm`. Returns MPI_SUCCESS, LEFT_TO_MPI, or an error that
 * has been raised. All members decide alike. */
int communicator_get(mpi_handle comm, struct communicator **communicator);

/* Local. NULL unless `comm` has been mapped to one of gcoll's. */
struct communicator *communicator_find(mpi_handle comm);

void communicator_release(struct communicator *communicator);

/* These follow MPI's own call, and take its result. */
int communicator_made(int result, void *comm);
int communicator_named(int result, mpi_handle comm);

/* MPI's code for this thread's last error in gcoll. It has that error's text. */
int communicator_error(struct communicator *communicator, int gcoll_result);

/* Calls the error handler unless the code is MPI_SUCCESS, and returns the code. */
int communicator_raise(const struct communicator *communicator, int code);

/* MPI_COMM_NULL_COPY_FN, which differs by ABI. */
attribute_copier attribute_copy_nothing;
