/* straggler COMMUNICATOR HOW RANK...: those ranks hold up an allreduce until the gate "go" opens.
 * Each other rank prints how its call ended. HOW is:
 *
 *   busy        they take part in a barrier, and then do something else
 *   unprepared  the same, but the allreduce is a prepared request's third run
 *   late        they make no gcoll call
 *   stop        they stop themselves after the barrier
 *   inside      they stop themselves once they have started an allreduce that needs them further
 *   receive     they wait for a message from rank 0
 *   stingy      busy, as ranks 1 and 2, after a gather to each other while rank 0 expects their
 * data crowded     busy, after using more communicators than a rank can show */
#include <signal.h>
#include <string.h>

#include "gate.h"

enum {
    COUNT = 4 << 20,
    TAG = 77
};

static const char *how;

static int how_is(const char *name)
{
    return strcmp(how, name) == 0;
}

static void communicators_churn(gcoll_comm *comm)
{
    for (int i = 0; i < 100; i++) {
        gcoll_comm *copy;

        OK(gcoll_comm_split(comm, 0, 0, &copy));
        OK(gcoll_barrier(copy, NULL));
        OK(gcoll_comm_free(copy));
    }
}

static int allreduce(gcoll_comm *comm, gcoll_request *request, float *data, int straggles)
{
    if (!request)
        return gcoll_allreduce(comm, data, data, 8, GCOLL_FLOAT32, GCOLL_SUM, NULL);
    int result = gcoll_start(request);

    if (straggles && how_is("inside"))
        raise(SIGSTOP);
    return result < 0 ? result : gcoll_wait(request);
}

int main(int argc, char **argv)
{
    static float data[COUNT];
    const char *rank = getenv("GCOLL_RANK");
    gcoll_request *request = NULL, *message;
    int straggles = 0;

    CHECK(argc >= 4 && rank);
    how = argv[2];
    for (int i = 3; i < argc; i++)
        straggles |= strcmp(argv[i], rank) == 0;
    if (straggles && how_is("late"))
        gate_await("go");
    gcoll_comm *comm = comm_named(argv[1]), *world = comm_named("world");

    if (how_is("crowded"))
        communicators_churn(comm);
    if (how_is("unprepared") || how_is("inside"))
        OK(gcoll_allreduce(comm, data, data, COUNT, GCOLL_FLOAT32, GCOLL_SUM, &request));
    for (int run = 0; run < 2 && request; run++)
        OK(allreduce(comm, request, data, 0));
    if (!request && !how_is("late"))
        OK(gcoll_barrier(comm, NULL));
    if (how_is("stingy"))
        gcoll_gather(comm, data, data + 1, 1, GCOLL_FLOAT32, straggles ? 3 - gcoll_rank(comm) : 0,
                     NULL);
    if (straggles && how_is("stop"))
        raise(SIGSTOP);
    if (straggles && how_is("receive")) {
        OK(gcoll_recv(world, data, 1, GCOLL_FLOAT32, 0, TAG, &message));
        OK(gcoll_start(message));
        for (int done = 0; !gate_opens_within("go", 5);)
            if (gcoll_test(message, &done) < 0)
                break;
    }
    if (straggles && !how_is("inside"))
        gate_await("go");
    int result = allreduce(comm, request, data, straggles);

    if (!straggles)
        printf("%s\n", result == GCOLL_OK ? "finished"
                       : result == GCOLL_ERR_TIMEOUT || result == GCOLL_ERR_PEER
                           ? gcoll_last_error()
                           : "another error");
    fflush(stdout);
    gate_await("go");
    return EXIT_SUCCESS;
}
