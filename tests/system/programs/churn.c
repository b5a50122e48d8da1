/* Runs checked collectives until one fails, and then prints when, and why. A wrong result ends it
 * with status 1.
 *
 * Given a directory, it shrinks after each failure and goes on, until the file `stop` is there.
 * Each rank then reports in a file of its own, named by its world rank. It also says when it has
 * run every kind of round since the file `mark` appeared. */
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum {
    MAX_COUNT = 1 << 16,
    FIRST_ROUNDS = 10 /* which have every kind and size */
};

static int64_t in[MAX_COUNT], out[MAX_COUNT];

static int round_run(gcoll_comm *comm, int64_t round)
{
    const struct timespec pause = { .tv_nsec = 1000000 };
    int64_t rank = gcoll_rank(comm), size = gcoll_size(comm);
    int64_t count = (round % 5 ? 8 : MAX_COUNT) / size * size, block = count / size;
    int sums = round % 2 == 0;

    for (int64_t i = 0; i < count; i++)
        in[i] = round + i * (rank + 1);
    int result = sums ? gcoll_allreduce(comm, in, out, count, GCOLL_INT64, GCOLL_SUM, NULL)
                      : gcoll_alltoall(comm, in, out, block, GCOLL_INT64, NULL);

    for (int64_t i = 0; i < count && result == GCOLL_OK; i++)
        CHECK(out[i] == (sums ? round * size + i * size * (size + 1) / 2
                              : round + (rank * block + i % block) * (i / block + 1)));
    if (round % 8 == 0)
        nanosleep(&pause, NULL);
    return result;
}

static void error_print(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld.%09ld %s\n", (long)now.tv_sec, now.tv_nsec, gcoll_last_error());
}

/* Lists the members once they have worked together. The pauses spare the CPUs of a test that runs
 * several steps at once. */
static int rounds_run_until_stopped(gcoll_comm *comm)
{
    const struct timespec pause = { .tv_nsec = 10000000 };
    int result = GCOLL_OK, stops = 0;
    static int marked_passes;

    for (int64_t round = 0; result == GCOLL_OK && !stops; round++) {
        if ((result = round_run(comm, round)) != GCOLL_OK || (round + 1) % FIRST_ROUNDS)
            continue;
        if (round < FIRST_ROUNDS) {
            printf("members");
            for (int rank = 0; rank < gcoll_size(comm); rank++)
                printf(" %d", gcoll_world_rank(comm, rank));
            printf("\n");
        }
        if (access("mark", F_OK) == 0 && ++marked_passes == 2)
            printf("marked\n");
        nanosleep(&pause, NULL);
        stops = access("stop", F_OK) == 0;
        result = gcoll_allreduce(comm, &stops, &stops, 1, GCOLL_INT32, GCOLL_MIN, NULL);
    }
    return result;
}

static void survive(const char *directory)
{
    gcoll_comm *comm = comm_named("world"), *survivors;
    char name[16];

    snprintf(name, sizeof(name), "%d", gcoll_rank(comm));
    CHECK(chdir(directory) == 0 && freopen(name, "w", stdout));
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("pid %d\n", (int)getpid());
    while (rounds_run_until_stopped(comm) != GCOLL_OK) {
        printf("error ");
        error_print();
        if (gcoll_comm_shrink(comm, &survivors) != GCOLL_OK) {
            printf("refused %s\n", gcoll_last_error());
            return;
        }
        OK(gcoll_comm_free(comm));
        comm = survivors;
    }
    OK(gcoll_comm_free(comm));
    printf("done\n");
}

int main(int count, char **arguments)
{
    gcoll_comm *world;

    if (count > 1) {
        survive(arguments[1]);
        return EXIT_SUCCESS;
    }
    if (gcoll_comm_get("world", &world) == GCOLL_OK)
        for (int64_t round = 0; round_run(world, round) == GCOLL_OK; round++)
            continue;
    error_print();
    return EXIT_SUCCESS;
}
