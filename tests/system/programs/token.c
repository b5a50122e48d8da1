/* token NUMBER [GATE]: checks that every rank it meets was given the same number. With a gate, it
 * then opens GATE.ready and holds its rank until the gate opens. */
#include "gate.h"
#include "scenario.h"

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    gcoll_comm *world = comm_named("world");
    int token = (int)strtol(argv[1], NULL, 10), next = (gcoll_rank(world) + 1) % gcoll_size(world);
    int previous = (gcoll_rank(world) + gcoll_size(world) - 1) % gcoll_size(world), heard = 0;
    char ready[256];

    OK(gcoll_send(world, &token, 1, GCOLL_INT32, next, 0, NULL));
    OK(gcoll_recv(world, &heard, 1, GCOLL_INT32, previous, 0, NULL));
    CHECK(heard == token);
    /* Nobody receives this, and it must not reach a later program. */
    OK(gcoll_send(world, &token, 1, GCOLL_INT32, next, 0, NULL));
    sum_check(world, token);
    if (argc > 2) {
        snprintf(ready, sizeof(ready), "%s.ready", argv[2]);
        gate_open(ready);
        gate_await(argv[2]);
        sum_check(comm_named("cross"), token);
        sum_check(world, token);
    }
    printf("rank %d is right\n", gcoll_rank(world));
    return EXIT_SUCCESS;
}
