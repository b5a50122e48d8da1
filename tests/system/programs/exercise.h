/* One randomly drawn collective, and the two sources of its right answer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "check.h"

enum kind {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    ALLGATHERV,
    ALLTOALLV,
    KINDS
};

struct trial {
    gcoll_comm *comm;
    int rank, size;
    uint64_t seed;
    enum kind kind;
    gcoll_type type;
    gcoll_op op;
    int root;
    bool in_place;
    size_t count, element_bytes;
    size_t *in_counts, *in_offsets, *out_counts, *out_offsets;
    size_t in_elements, out_elements; /* 0 for a buffer that this rank does not use */
    size_t in_shift, out_shift;       /* of the small buffer in the large one, in place */
    char *input;                      /* a private copy */
    char *expected;                   /* comes filled as the output is before the call */
    char *in, *out, *in_memory, *out_memory;
    gcoll_request *request;
};

/* The element that `rank` contributes at `index`: small enough for exact results in every type. */
double trial_value(const struct trial *trial, int rank, int block, size_t index);
void trial_store(const struct trial *trial, char *buffer, size_t index, double value);

/* From exercise_model.c or exercise_mpi.c. */
void oracle_start(void);
bool oracle_knows(gcoll_type type, gcoll_op op);
void oracle_fill(const struct trial *trial);
void oracle_stop(void);
