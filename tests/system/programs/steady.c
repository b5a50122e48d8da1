/* steady COUNT PAUSE_MS: allreduces of COUNT floats until the file `stop` appears. Their sums
 * depend on the order of the additions, and each must have the bits of the first with the same
 * input. Rank 0 appends to the file `calls` when each call began and ended. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "gate.h"

enum {
    INPUTS = 3
};

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static float term(size_t index, int rank)
{
    return (float)((index * 7919 + (size_t)rank * 104729) % 10007 + 1) / (float)(3 + 4 * rank);
}

static void sums_check(const float *sums, size_t count, size_t shift, int ranks)
{
    for (size_t i = 1; i < count; i++) {
        double sum = 0;

        for (int rank = 0; rank < ranks; rank++)
            sum += term(i + shift, rank);
        CHECK(fabs(sums[i] - sum) <= sum * 1e-5);
    }
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    gcoll_comm *world = comm_named("world");
    size_t count = strtoul(argv[1], NULL, 10), bytes = count * sizeof(float);
    float *in = zeroed(bytes * INPUTS), *first = zeroed(bytes * INPUTS), *out = zeroed(bytes);
    FILE *calls = gcoll_rank(world) == 0 ? fopen("calls", "w") : NULL;

    for (size_t i = 0; i < count * INPUTS; i++)
        in[i] = term(i, gcoll_rank(world));
    for (size_t call = 0; out[0] == 0; call++) {
        size_t shift = call % INPUTS * count;
        double began = seconds();

        in[shift] = calls && gate_opens_within("stop", 0) ? 1 : 0;
        OK(gcoll_allreduce(world, in + shift, out, count, GCOLL_FLOAT32, GCOLL_SUM, NULL));
        if (calls) {
            fprintf(calls, "%f %f\n", began, seconds());
            fflush(calls);
        }
        if (call < INPUTS) {
            sums_check(out, count, shift, gcoll_size(world));
            memcpy(first + shift, out, bytes);
        }
        CHECK(memcmp(first + shift + 1, out + 1, bytes - sizeof(float)) == 0);
        usleep(1000 * strtoul(argv[2], NULL, 10));
    }
    puts("every sum is right");
    if (calls)
        fclose(calls);
    free(in);
    free(first);
    free(out);
    return EXIT_SUCCESS;
}
