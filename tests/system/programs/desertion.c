/* desertion RANK STATUS [FINISHER]...: RANK exits with STATUS, or is killed if that is "kill",
 * while the others wait for it in a collective; each prints its error. The finishers are no part of
 * that collective. They exit first, and RANK then waits for the gate "desert". */
#include <signal.h>
#include <string.h>

#include "gate.h"

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    gcoll_comm *world = comm_named("world"), *stayers;
    int rank = gcoll_rank(world), finishes = 0, sum;

    for (int i = 3; i < argc; i++)
        finishes |= strtol(argv[i], NULL, 10) == rank;
    OK(gcoll_comm_split(world, finishes ? -1 : 0, rank, &stayers));
    if (finishes)
        return EXIT_SUCCESS;
    OK(gcoll_barrier(stayers, NULL));
    if (rank == strtol(argv[1], NULL, 10)) {
        gate_open("waiting");
        if (argc > 3)
            gate_await("desert");
        if (!strcmp(argv[2], "kill"))
            raise(SIGKILL);
        _exit((int)strtol(argv[2], NULL, 10));
    }
    CHECK(gcoll_allreduce(stayers, &rank, &sum, 1, GCOLL_INT32, GCOLL_SUM, NULL) == GCOLL_ERR_PEER);
    printf("%s\n", gcoll_last_error());
    OK(gcoll_comm_free(stayers));
    return EXIT_SUCCESS;
}
