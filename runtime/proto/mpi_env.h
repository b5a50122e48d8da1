/* What the agent tells libgcoll-mpi through a task's environment. */
#pragma once

/* In the modules' folder. */
#define MPI_LIBRARY_FILE "libgcoll-mpi.so"

/* The value of --gcoll-mpi, as a decimal set of the bits below. Unset if that is off. */
#define MPI_SELECTION_VARIABLE "GCOLL_TASK_MPI"

/* The words of --gcoll-mpi, in the order of their bits. */
#define MPI_SELECTION_WORDS                                                                        \
    "barrier|bcast|reduce|allreduce|reduce_scatter_block|allgather|allgatherv|alltoall|alltoallv|" \
    "gather|scatter|multinode"

enum mpi_collective {
    CALL_BARRIER,
    CALL_BCAST,
    CALL_REDUCE,
    CALL_ALLREDUCE,
    CALL_REDUCE_SCATTER_BLOCK,
    CALL_ALLGATHER,
    CALL_ALLGATHERV,
    CALL_ALLTOALL,
    CALL_ALLTOALLV,
    CALL_GATHER,
    CALL_SCATTER,
    CALL_OTHER /* one that gcoll lacks */
};

enum {
    SELECTION_MULTINODE = 1 << CALL_OTHER, /* leave communicators within one node to MPI */
    SELECTION_ALL = SELECTION_MULTINODE - 1
};
