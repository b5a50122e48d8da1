/* The right answers, from MPI on a communicator of the same ranks. */
#include <mpi.h>

#include "exercise.h"

enum {
    MAX_RANKS = 64
};

void oracle_start(void)
{
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(rank == gcoll_rank(comm_named("world")));
}

void oracle_stop(void)
{
    MPI_Finalize();
}

bool oracle_knows(gcoll_type type, gcoll_op op)
{
    return type != GCOLL_FLOAT16 && type != GCOLL_BFLOAT16 && op != GCOLL_AVG;
}

static MPI_Comm twin_of(const struct trial *trial)
{
    int ranks[MAX_RANKS];
    MPI_Group world, group;
    MPI_Comm comm;

    CHECK(trial->size <= MAX_RANKS);
    for (int i = 0; i < trial->size; i++)
        ranks[i] = gcoll_world_rank(trial->comm, i);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, trial->size, ranks, &group);
    MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comm);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return comm;
}

static void uneven_fill(const struct trial *t, MPI_Datatype type, MPI_Comm comm)
{
    const size_t *wide[] = { t->in_counts, t->in_offsets, t->out_counts, t->out_offsets };
    int narrow[4][MAX_RANKS];

    for (int array = 0; array < 4; array++)
        for (int i = 0; wide[array] && i < t->size; i++)
            narrow[array][i] = (int)wide[array][i];
    if (t->kind == ALLGATHERV)
        MPI_Allgatherv(t->input, (int)t->in_elements, type, t->expected, narrow[2], narrow[3], type,
                       comm);
    else
        MPI_Alltoallv(t->input, narrow[0], narrow[1], type, t->expected, narrow[2], narrow[3], type,
                      comm);
}

void oracle_fill(const struct trial *t)
{
    MPI_Datatype types[] = { MPI_INT8_T,   MPI_UINT8_T, MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T,
                             MPI_UINT64_T, NULL,        NULL,        MPI_FLOAT,    MPI_DOUBLE };
    MPI_Op ops[] = { MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, NULL, MPI_BAND, MPI_BOR, MPI_BXOR };
    MPI_Datatype type = types[t->type];
    MPI_Comm comm = twin_of(t);
    int count = (int)t->count;

    if (t->kind == BROADCAST)
        MPI_Bcast(t->expected, count, type, t->root, comm);
    else if (t->kind == REDUCE)
        MPI_Reduce(t->input, t->expected, count, type, ops[t->op], t->root, comm);
    else if (t->kind == ALLREDUCE)
        MPI_Allreduce(t->input, t->expected, count, type, ops[t->op], comm);
    else if (t->kind == REDUCE_SCATTER)
        MPI_Reduce_scatter_block(t->input, t->expected, count, type, ops[t->op], comm);
    else if (t->kind == ALLGATHER)
        MPI_Allgather(t->input, count, type, t->expected, count, type, comm);
    else if (t->kind == ALLTOALL)
        MPI_Alltoall(t->input, count, type, t->expected, count, type, comm);
    else if (t->kind == GATHER)
        MPI_Gather(t->input, count, type, t->expected, count, type, t->root, comm);
    else if (t->kind == SCATTER)
        MPI_Scatter(t->input, count, type, t->expected, count, type, t->root, comm);
    else if (t->kind != BARRIER)
        uneven_fill(t, type, comm);
    MPI_Comm_free(&comm);
}
