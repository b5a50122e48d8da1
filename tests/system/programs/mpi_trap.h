/* What the MPI programs of the tests of --gcoll-mpi share: a list of traps, each a correct use of
 * MPI that a library which forwards collectives could get wrong. They need 3 to 8 ranks. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#endif

enum {
    MAX_RANKS = 8,
    LONG_COUNT = 1 << 20
};

static int rank, size, last, rank_sum;

#define expect(condition) ((condition) ? (void)0 : trap_fail(__func__, __LINE__, #condition))

_Noreturn static inline void trap_fail(const char *function, int line, const char *condition)
{
    fprintf(stderr, "rank %d, %s, line %d: not %s\n", rank, function, line, condition);
    exit(EXIT_FAILURE);
}

struct trap {
    const char *name;
    void (*run)(void);
};

#define TRAP(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

/* A barrier that is never gcoll's. */
static inline void mpi_barrier(void)
{
    MPI_Request request;

    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static inline MPI_Datatype committed(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

/* Runs all but the traps that the arguments name. Rank 0 prints each name first, to place a hang.
 */
static inline void traps_run(const struct trap *traps, char **left_out)
{
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    expect(size >= 3 && size <= MAX_RANKS);
    last = size - 1;
    rank_sum = size * last / 2;
    for (; traps->name; traps++) {
        bool is_wanted = true;

        for (char **name = left_out; *name; name++)
            is_wanted &= strcmp(*name, traps->name) != 0;
        if (!is_wanted)
            continue;
        if (rank == 0)
            dprintf(STDOUT_FILENO, "%s\n", traps->name);
        traps->run();
        mpi_barrier();
    }
    MPI_Finalize();
    printf("rank %d is right\n", rank);
}
