/* Enough traffic to tell from the interface counters which rails carry it. */
#include "check.h"

enum {
    COUNT = 4 << 20,
    ROUNDS = 6
};

int main(void)
{
    gcoll_comm *world = comm_named("world");
    int32_t *data = zeroed(COUNT * sizeof(*data));

    for (int round = 0; round < ROUNDS; round++) {
        data[COUNT - 1] = 1;
        OK(gcoll_allreduce(world, data, data, COUNT, GCOLL_INT32, GCOLL_SUM, NULL));
        CHECK(data[COUNT - 1] == gcoll_size(world));
    }
    free(data);
    return EXIT_SUCCESS;
}
