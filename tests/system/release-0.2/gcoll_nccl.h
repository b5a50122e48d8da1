/* NCCL and RCCL communicators, with no IDs to pass round.
 *
 *     ncclComm_t comm;
 *     gcoll_nccl_get("world", &comm);
 *
 * The communicator comes from the copy of NCCL or RCCL that the program has loaded, which must be a
 * shared library. It has the ranks of the gcoll communicator, in the same order, each on its task's
 * GPU; ncclCommCuDevice() tells which. The thread's current GPU does not change.
 *
 * The first call for a communicator is collective: it waits for the other ranks, and if it fails on
 * one, it fails on all. The gcoll communicator is unharmed, and the call may be tried again. Later
 * calls give the same handle at once.
 *
 * The handle is the program's. gcoll does not use, abort or destroy it. */
#ifndef GCOLL_NCCL_H
#define GCOLL_NCCL_H

#include "gcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An ncclComm_t points to one, in nccl.h and in rccl.h. */
struct ncclComm;

/* Takes the names that gcoll_comm_get does. */
int gcoll_nccl_get(const char *name, struct ncclComm **nccl_comm);

/* The same for any communicator, such as one from gcoll_comm_split. */
int gcoll_nccl_of(gcoll_comm *comm, struct ncclComm **nccl_comm);

#ifdef __cplusplus
}
#endif

#endif
