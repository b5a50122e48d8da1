/* Which MPI library a step's command uses, as far as can be seen before it runs: in the programs
 * that it names, also in `sh -c '...'` and in shell scripts. What a program loads later, or names
 * by a variable, cannot be seen. For srun or a task, as the user. */
#pragma once

/* If the command names several, the one that is later in this enum counts. */
enum mpi_library {
    MPI_LIBRARY_UNSEEN,
    MPI_LIBRARY_LAUNCHERS, /* mpirun or mpiexec starts the program */
    MPI_LIBRARY_MPICH,
    MPI_LIBRARY_OPEN_MPI
};

/* `directories` is the task's PATH. */
enum mpi_library mpi_library_find(char *const *words, int count, const char *directories);
