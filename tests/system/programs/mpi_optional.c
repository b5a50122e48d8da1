/* A program that uses MPI only if it finds one. With -DSTUBS, it is instead the library of stubs
 * that a serial build of a simulation has. */
#include <stdio.h>

#ifdef STUBS
int MPI_Init(int *argc, char ***argv)
{
    return !argc || !argv;
}

int MPI_Barrier(int comm)
{
    return comm + 1;
}
#else
__attribute__((weak)) int MPI_Init(int *argc, char ***argv);
__attribute__((weak)) int MPI_Barrier(int comm);
__attribute__((weak)) int MPI_Allreduce_c(void);

int main(int argc, char **argv)
{
    if (MPI_Init && MPI_Init(&argc, &argv) == 0)
        printf("barrier %d, %s\n", MPI_Barrier(41), MPI_Allreduce_c ? "new" : "old");
    else
        puts(MPI_Init ? "broken" : "serial");
    return 0;
}
#endif
