/* A profiler of the usual kind, which reports each allreduce. */
#include <mpi.h>
#include <stdio.h>

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    puts("the tool saw an allreduce");
    return PMPI_Allreduce(in, out, count, type, op, comm);
}
