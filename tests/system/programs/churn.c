/* Runs checked collectives until one fails, and then prints when, and why. A wrong result ends it
 * with status 1. */
#include <stdint.h>
#include <time.h>

#include "check.h"

enum {
    MAX_COUNT = 1 << 16
};

static int64_t in[MAX_COUNT], out[MAX_COUNT];

static int round_run(gcoll_comm *world, int64_t round)
{
    int64_t rank = gcoll_rank(world), size = gcoll_size(world);
    int64_t count = (round % 5 ? 8 : MAX_COUNT) / size * size, block = count / size;
    int sums = round % 2 == 0;

    for (int64_t i = 0; i < count; i++)
        in[i] = round + i * (rank + 1);
    int result = sums ? gcoll_allreduce(world, in, out, count, GCOLL_INT64, GCOLL_SUM, NULL)
                      : gcoll_alltoall(world, in, out, block, GCOLL_INT64, NULL);

    for (int64_t i = 0; i < count && result == GCOLL_OK; i++)
        CHECK(out[i] == (sums ? round * size + i * size * (size + 1) / 2
                              : round + (rank * block + i % block) * (i / block + 1)));
    return result;
}

int main(void)
{
    const struct timespec pause = { .tv_nsec = 1000000 };
    struct timespec now;
    gcoll_comm *world;

    if (gcoll_comm_get("world", &world) == GCOLL_OK)
        for (int64_t round = 0; round_run(world, round) == GCOLL_OK; round++)
            if (round % 8 == 0)
                nanosleep(&pause, NULL);
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%ld.%09ld %s\n", (long)now.tv_sec, now.tv_nsec, gcoll_last_error());
    return EXIT_SUCCESS;
}
