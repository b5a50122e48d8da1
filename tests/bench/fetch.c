/* fetch NAME...: prints how long a program's first gcoll calls take to fetch these communicators
 * while all other ranks sleep. */
#define _GNU_SOURCE 1
#include "process.h"

#include <gcoll.h>
#include <stdio.h>
#include <unistd.h>

/* Long enough for the rest of the launch to leave the CPUs. */
enum {
    SETTLE_US = 250000
};

int main(int argc, char **argv)
{
    int rank = task_rank();
    gcoll_comm *comm;

    usleep(rank == 0 ? SETTLE_US : 2 * SETTLE_US);
    double start = now_seconds();
    for (int i = 1; i < argc; i++) {
        if (gcoll_comm_get(argv[i], &comm) != GCOLL_OK)
            die(gcoll_last_error());
    }
    double seconds = now_seconds() - start;

    for (int i = 1; i < argc; i++) {
        if (gcoll_comm_get(argv[i], &comm) != GCOLL_OK || gcoll_barrier(comm, NULL) != GCOLL_OK)
            die(gcoll_last_error());
    }
    if (rank == 0)
        printf("{\"seconds\": %g}\n", seconds);
    return 0;
}
