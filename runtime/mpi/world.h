/* The start and end of an MPI program: its ranks decide together whether anything is forwarded, and
 * count their calls for the profile. */
#pragma once

#include <stdbool.h>

#include "proto/mpi_env.h"

/* Before MPI_Init. */
void world_expect(void);

/* After MPI_Init, whose result it takes. */
int world_open(int result);

/* The same on all ranks. */
bool world_takes_persistent(void);

void world_count(enum mpi_collective collective, bool is_taken);
