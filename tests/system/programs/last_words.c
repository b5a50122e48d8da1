/* last_words FAILER: ranks 0 and 1 share a node. Rank 0 sends to rank 2 and exits, and rank FAILER
 * exits with status 3. Rank 2 waits for the gate "read", answers rank 0, and only then reads. */
#include <string.h>

#include "gate.h"

enum {
    COUNT = 6,
    BYTES = 60000
};

int main(int argc, char **argv)
{
    static unsigned char message[BYTES];

    CHECK(argc == 2);
    gcoll_comm *world = comm_named("world");
    int rank = gcoll_rank(world);

    OK(gcoll_barrier(world, NULL));
    if (rank == 0) {
        OK(gcoll_recv(world, message, 1, GCOLL_UINT8, 2, 1, NULL));
        for (int i = 0; i < COUNT; i++) {
            memset(message, i + 1, BYTES);
            OK(gcoll_send(world, message, BYTES, GCOLL_UINT8, 2, 0, NULL));
        }
        gate_open("sent");
    } else if (rank == 1) {
        gate_await("sent");
    } else {
        OK(gcoll_send(world, message, 1, GCOLL_UINT8, 0, 1, NULL));
        gate_await("read");
        /* A socket that nobody holds answers this with a reset, which drops what it had to send. */
        gcoll_send(world, message, 1, GCOLL_UINT8, 0, 2, NULL);
        for (int i = 0; i < COUNT; i++) {
            OK(gcoll_recv(world, message, BYTES, GCOLL_UINT8, 0, 0, NULL));
            CHECK(message[0] == i + 1 && message[BYTES - 1] == i + 1);
        }
        puts("all arrived");
    }
    return rank == strtol(argv[1], NULL, 10) ? 3 : EXIT_SUCCESS;
}
