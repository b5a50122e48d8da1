/* The benchmark backend for MPI libraries, whose default error handler ends the program. */
#include "backend.h"
#include "process.h"

#include <mpi.h>
#include <stdlib.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#endif

#define WORLD MPI_COMM_WORLD

const bool backend_is_peer = true;

struct prepared {
    MPI_Request request;
};

void backend_open(void)
{
    MPI_Init(NULL, NULL);
}

void backend_close(void)
{
    MPI_Finalize();
}

int backend_rank(void)
{
    int rank;

    MPI_Comm_rank(WORLD, &rank);
    return rank;
}

int backend_size(void)
{
    int size;

    MPI_Comm_size(WORLD, &size);
    return size;
}

static int run(const struct call *c)
{
    int n = (int)c->count;

    switch (c->collective) {
    case BROADCAST:
        return MPI_Bcast(c->out, n, MPI_FLOAT, c->root, WORLD);
    case REDUCE:
        return MPI_Reduce(c->in, c->out, n, MPI_FLOAT, MPI_SUM, c->root, WORLD);
    case ALLREDUCE:
        return MPI_Allreduce(c->in == c->out ? MPI_IN_PLACE : c->in, c->out, n, MPI_FLOAT, MPI_SUM,
                             WORLD);
    case REDUCE_SCATTER:
        return MPI_Reduce_scatter_block(c->in, c->out, n, MPI_FLOAT, MPI_SUM, WORLD);
    case ALLGATHER:
        return MPI_Allgather(c->in, n, MPI_FLOAT, c->out, n, MPI_FLOAT, WORLD);
    case ALLTOALL:
        return MPI_Alltoall(c->in, n, MPI_FLOAT, c->out, n, MPI_FLOAT, WORLD);
    case GATHER:
        return MPI_Gather(c->in, n, MPI_FLOAT, c->out, n, MPI_FLOAT, c->root, WORLD);
    case SCATTER:
        return MPI_Scatter(c->in, n, MPI_FLOAT, c->out, n, MPI_FLOAT, c->root, WORLD);
    default:
        return MPI_Barrier(WORLD);
    }
}

static int prepare(const struct call *c, MPI_Request *r)
{
    MPI_Datatype type = MPI_FLOAT;
    MPI_Info info = MPI_INFO_NULL;
    int n = (int)c->count;

    switch (c->collective) {
    case BROADCAST:
        return PERSISTENT(Bcast)(c->out, n, type, c->root, WORLD, info, r);
    case REDUCE:
        return PERSISTENT(Reduce)(c->in, c->out, n, type, MPI_SUM, c->root, WORLD, info, r);
    case ALLREDUCE:
        return PERSISTENT(Allreduce)(c->in, c->out, n, type, MPI_SUM, WORLD, info, r);
    case REDUCE_SCATTER:
        return PERSISTENT(Reduce_scatter_block)(c->in, c->out, n, type, MPI_SUM, WORLD, info, r);
    case ALLGATHER:
        return PERSISTENT(Allgather)(c->in, n, type, c->out, n, type, WORLD, info, r);
    case ALLTOALL:
        return PERSISTENT(Alltoall)(c->in, n, type, c->out, n, type, WORLD, info, r);
    case GATHER:
        return PERSISTENT(Gather)(c->in, n, type, c->out, n, type, c->root, WORLD, info, r);
    case SCATTER:
        return PERSISTENT(Scatter)(c->in, n, type, c->out, n, type, c->root, WORLD, info, r);
    default:
        return PERSISTENT(Barrier)(WORLD, info, r);
    }
}

void backend_run(const struct call *call)
{
    if (run(call) != MPI_SUCCESS)
        die("a collective failed");
}

struct prepared *backend_prepare(const struct call *call)
{
    struct prepared *prepared = allocate(sizeof(*prepared));

    if (prepare(call, &prepared->request) != MPI_SUCCESS)
        die("cannot prepare a persistent collective");
    return prepared;
}

void backend_start_and_wait(struct prepared *prepared)
{
    MPI_Start(&prepared->request);
    MPI_Wait(&prepared->request, MPI_STATUS_IGNORE);
}

void backend_release(struct prepared *prepared)
{
    MPI_Request_free(&prepared->request);
    free(prepared);
}

double backend_max(double value)
{
    double largest;

    MPI_Allreduce(&value, &largest, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return largest;
}
