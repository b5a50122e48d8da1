/* The summary of --gcoll-profile, and its two forms: a table, and JSON. */
#pragma once

#include <stdint.h>

#include "proto/mpi_env.h"

/* Where the profile goes: a file's name, PROFILE_TO_STDERR, or empty for nowhere. */
#define PROFILE_VARIABLE "GCOLL_TASK_PROFILE"
#define PROFILE_TO_STDERR "-"

/* Calls by enum mpi_collective, over all ranks. */
struct profile_mpi {
    int64_t taken[CALL_OTHER + 1], left[CALL_OTHER + 1];
};

/* One member for each section. */
struct profile {
    struct profile_mpi mpi;
};

/* If the file cannot be written, says why and prints the table instead. */
void profile_write(const struct profile *profile, const char *destination);
