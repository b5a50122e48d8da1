/* mpi_world: an MPI program that knows nothing of gcoll. Each rank prints the size of its world,
 * and the RANK that a framework would find. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    const char *rank = getenv("RANK");
    int one = 1, sum = 0;

    MPI_Init(&argc, &argv);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("world %d, RANK %s\n", sum, rank ? rank : "unset");
    return MPI_Finalize();
}
