/* MPI_Wait, MPI_Test and their kin, for arrays that mix gcoll's requests with MPI's own. Each gives
 * LEFT_TO_MPI unless one of gcoll's is active. */
#pragma once

#include "mpi/functions.h"

enum test_kind {
    COMPLETES, /* MPI_Test */
    ONLY_LOOKS /* MPI_Request_get_status */
};

int wait_one(void *request, void *status);
int wait_all(int count, void *requests, void *statuses);
int wait_any(int count, void *requests, int *index, void *status);
int wait_some(SOME_PARAMETERS);

int test_one(enum test_kind kind, mpi_handle request, int *flag, void *status);
int test_all(enum test_kind kind, ALL_PARAMETERS);
int test_any(enum test_kind kind, ANY_PARAMETERS);
int test_some(enum test_kind kind, SOME_PARAMETERS);
