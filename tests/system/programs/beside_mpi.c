/* beside_mpi [both]: an MPI program, which may also use gcoll before, between and after. */
#include <mpi.h>

#include "scenario.h"

int main(int argc, char **argv)
{
    gcoll_comm *world = argc > 1 ? comm_named("world") : NULL;
    int rank, size, one = 1, sum = 0;

    if (world)
        sum_check(world, 1);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size && (!world || (gcoll_rank(world) == rank && gcoll_size(world) == size)));
    if (world)
        sum_check(world, 2);
    MPI_Finalize();
    if (world)
        sum_check(world, 3);
    printf("rank %d of %d is right\n", rank, size);
    return EXIT_SUCCESS;
}
