/* Rank 0 sends each other rank almost 128 KiB while that is outside gcoll, and exits. */
#include "gate.h"

enum {
    COST = 256, /* of a message, beside its bytes */
    CREDIT = 128 << 10
};

int main(void)
{
    static const int sizes[] = { 8, 4096, 60000, 300 };
    static unsigned char data[CREDIT];
    gcoll_comm *world = comm_named("world");
    int rank = gcoll_rank(world);

    if (rank > 0)
        gate_await("sent");
    for (int peer = rank ? rank : 1; peer < (rank ? rank + 1 : gcoll_size(world)); peer++) {
        int bytes = sizes[peer % 4];

        for (int i = 0; i < CREDIT / (bytes + COST); i++) {
            for (int at = 0; at < bytes && rank == 0; at++)
                data[at] = (unsigned char)(at % 251 + i + peer);
            OK(rank ? gcoll_recv(world, data, bytes, GCOLL_UINT8, 0, 0, NULL)
                    : gcoll_send(world, data, bytes, GCOLL_UINT8, peer, 0, NULL));
            for (int at = 0; at < bytes; at++)
                CHECK(data[at] == (unsigned char)(at % 251 + i + peer));
        }
    }
    gate_open("sent");
    puts("every message is right");
    return EXIT_SUCCESS;
}
