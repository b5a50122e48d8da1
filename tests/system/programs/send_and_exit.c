/* send_and_exit COUNT BYTES PAUSE_MS: rank 0 sends COUNT messages to rank 1 and exits with a reply
 * unread. Rank 1 sleeps until then and for the pause, and prints whether the sender had finished.
 * A send may wait for its receive, so rank 1 does not sleep for ever. */
#include <string.h>

#include "gate.h"

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    gcoll_comm *world = comm_named("world");
    long count = strtol(argv[1], NULL, 10), bytes = strtol(argv[2], NULL, 10);
    unsigned char *message = zeroed(bytes);

    OK(gcoll_barrier(world, NULL));
    if (gcoll_rank(world) == 0) {
        for (long i = 0; i < count; i++) {
            for (long at = 0; at < bytes; at++)
                message[at] = (unsigned char)(i + at % 251);
            OK(gcoll_send(world, message, bytes, GCOLL_UINT8, 1, 0, NULL));
        }
        gate_open("sent");
        gate_await("replied");
        _exit(EXIT_SUCCESS);
    }
    if (gcoll_rank(world) == 1) {
        int finished = gate_opens_within("sent", 1500);

        if (finished)
            OK(gcoll_send(world, message, 1, GCOLL_UINT8, 0, 1, NULL));
        gate_open("replied");
        usleep(finished ? 1000 * strtol(argv[3], NULL, 10) : 0);
        for (long i = 0; i < count; i++) {
            OK(gcoll_recv(world, message, bytes, GCOLL_UINT8, 0, 0, NULL));
            for (long at = 0; at < bytes; at++)
                CHECK(message[at] == (unsigned char)(i + at % 251));
        }
        printf("all arrived, %s\n", finished ? "from a sender that had finished" : "in step");
        gate_open("received");
    }
    gate_await("received");
    free(message);
    return EXIT_SUCCESS;
}
