/* A small MPI program: mpi_sum [stall|differ]. Each rank makes two allreduces, one of them within
 * its node, and a barrier. With `stall`, rank 1 waits for a file `go` before its first collective,
 * which is on a named duplicate. With `differ`, rank 1 makes another call there. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    int rank, one = 1, everywhere, here;
    MPI_Comm solver, node;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    MPI_Comm_set_name(solver, "the \"solver\"");
    while (rank == 1 && !strcmp(mode, "stall") && access("go", F_OK) != 0)
        usleep(20000);
    MPI_Allreduce(&one, &everywhere, 1, MPI_INT,
                  rank == 1 && !strcmp(mode, "differ") ? MPI_MAX : MPI_SUM, solver);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&one, &here, 1, MPI_INT, MPI_SUM, node);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d in all, %d here\n", everywhere, here);
    /* The profile must still go where the step began. */
    return chdir("/") || MPI_Finalize();
}
