/* Persistent collectives, as gcoll's prepared requests.
 *
 * The program's handle is a persistent receive of MPI's that is never started. So it converts to
 * Fortran, and may stand in any array of requests, where MPI passes over it as inactive. gcoll's
 * progress thread advances a started request while the rank is elsewhere. */
#pragma once

#include "mpi/collective.h"

struct persistent {
    gcoll_request *request;
    enum {
        PERSISTENT_INACTIVE,
        PERSISTENT_RUNNING,
        PERSISTENT_ENDED /* but still active to the program */
    } state;
    int result; /* of the run that has ended */
    bool result_is_raised;
    struct operation operation;
};

/* Each serves the MPI function of the like name, or gives LEFT_TO_MPI. */
int persistent_make(const struct mpi_call *call, void *request);
int persistent_start_one(void *request);
int persistent_start_all(int count, void *requests);
int persistent_free(void *request);

/* False if the program has none, as most do not. */
bool persistent_any_exist(void);

/* NULL unless the request is gcoll's, and active. */
struct persistent *persistent_find_active(mpi_handle request);

/* For an active request. The first returns whether its run has ended. */
bool persistent_test(struct persistent *persistent);
void persistent_wait(struct persistent *persistent);

/* Makes an ended request inactive. Raises its error, and returns it. */
int persistent_complete(struct persistent *persistent);
