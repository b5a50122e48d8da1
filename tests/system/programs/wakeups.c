/* The last ranks wait for one message from rank 0, and count how often they go to sleep while other
 * ranks trade messages or exit. */
#include <sys/resource.h>
#include <unistd.h>

#include "scenario.h"

enum {
    BYSTANDERS = 8,
    ROUNDS = 40,
    PAUSE_US = 10000, /* long enough for a waiter to fall asleep */
    /* A wait has five short sleeps before it counts as long. */
    MAX_SLEEPS = 16,
};

static long sleeps_count(void)
{
    struct rusage usage;

    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

static void token_send(gcoll_comm *world, int rank)
{
    OK(gcoll_send(world, &rank, 1, GCOLL_INT32, rank, 0, NULL));
}

static void token_await(gcoll_comm *world, int from)
{
    int token;

    OK(gcoll_recv(world, &token, 1, GCOLL_INT32, from, 0, NULL));
}

/* Rank 0 calls `act` for each rank that is no bystander. */
static void play(gcoll_comm *world, int rank, void (*act)(gcoll_comm *world, int rank, int other))
{
    int busy = gcoll_size(world) - BYSTANDERS;

    sum_check(world, 1);
    if (rank >= busy) {
        long before = sleeps_count();

        token_await(world, 0);
        long sleeps = sleeps_count() - before;

        printf("rank %d slept %ld times\n", rank, sleeps);
        CHECK(sleeps <= MAX_SLEEPS);
    } else if (rank > 0) {
        act(world, rank, 0);
    } else {
        for (int other = 1; other < busy; other++)
            act(world, rank, other);
        for (int other = busy; other < gcoll_size(world); other++)
            token_send(world, other);
    }
}

static void stream(gcoll_comm *world, int rank, int other)
{
    for (int i = 0; i < ROUNDS && rank + other == 1; i++) {
        if (rank == 0) {
            usleep(PAUSE_US);
            token_send(world, other);
        } else {
            token_await(world, other);
        }
    }
}

static void messages(gcoll_comm *world, int rank)
{
    play(world, rank, stream);
    sum_check(world, 1);
}

static void dismiss(gcoll_comm *world, int rank, int other)
{
    if (rank == 0) {
        token_send(world, other);
        usleep(PAUSE_US);
    } else {
        token_await(world, other);
    }
}

static void exits(gcoll_comm *world, int rank)
{
    play(world, rank, dismiss);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = { { "messages", messages },
                                                 { "exits", exits },
                                                 { 0 } };

    CHECK(argc == 2);
    return scenario_play(scenarios, argv[1]);
}
