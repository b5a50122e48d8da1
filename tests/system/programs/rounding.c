/* Prints a digest of float sums whose bits depend on the order of the additions. */
#include <inttypes.h>
#include <unistd.h>

#include "check.h"

enum {
    MAX_COUNT = 600001
};

int main(void)
{
    static float in[MAX_COUNT];
    static uint32_t out[MAX_COUNT];
    gcoll_comm *world = comm_named("world");
    uint64_t state = gcoll_rank(world) + 1, digest = 0;

    for (size_t i = 0; i < MAX_COUNT; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        in[i] = (float)(int32_t)(state >> 32) / (float)(1 + (state >> 20) % 1000);
    }
    for (size_t count = MAX_COUNT; count > 0; count /= 9) {
        /* Each run has its own order of arrival. */
        usleep((getpid() + count) % 5 * 500);
        OK(gcoll_allreduce(world, in, out, count, GCOLL_FLOAT32, GCOLL_SUM, NULL));
        for (size_t i = 0; i < count; i++)
            digest = (digest ^ out[i]) * 1099511628211U;
    }
    printf("%" PRIx64 "\n", digest);
    return EXIT_SUCCESS;
}
