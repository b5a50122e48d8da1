/* conformance SCENARIO...: what every transport must do between ranks 0 and 1, at sizes that
 * emulated hardware can carry. */
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

#include "gate.h"
#include "scenario.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
    GUARD = 0x5a
};

static char *mapped(void *at, size_t bytes, int filling)
{
    char *memory = mmap(at, bytes + 1, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);

    CHECK(memory != MAP_FAILED);
    return memset(memory, filling, bytes + 1);
}

static int is_all(const char *data, size_t bytes, int value)
{
    return bytes == 0 || (data[0] == (char)value && memcmp(data, data + 1, bytes - 1) == 0);
}

/* No two pages are alike, so a fragment in the wrong place shows. */
static char *marked(size_t bytes, int seed)
{
    char *data = mapped(NULL, bytes, seed);

    for (size_t at = 0; at + sizeof(at) <= bytes; at += 1021)
        memcpy(data + at, &at, sizeof(at));
    return data;
}

static void pass(gcoll_comm *comm, int from, char *data, size_t bytes, gcoll_request **request)
{
    OK(gcoll_rank(comm) == from ? gcoll_send(comm, data, bytes, GCOLL_UINT8, 1 - from, 0, request)
                                : gcoll_recv(comm, data, bytes, GCOLL_UINT8, from, 0, request));
}

/* One tag, both ways at once, and either side of each size at which a message takes another path.
 */
static void sizes(gcoll_comm *world, int rank)
{
    static const size_t list[] = { 2 * MIB + 5, 1,     0,        132,   133, 257,    1961,
                                   16 * KIB,    16385, 32 * KIB, 65537, 8,   262145, 7 };
    enum {
        COUNT = sizeof(list) / sizeof(list[0])
    };
    gcoll_request *requests[2 * COUNT];
    char *sent[COUNT], *received[COUNT];

    for (int i = 0; i < COUNT; i++) {
        pass(world, rank, sent[i] = marked(list[i], i), list[i], &requests[i]);
        pass(world, 1 - rank, received[i] = mapped(NULL, list[i], GUARD), list[i],
             &requests[COUNT + i]);
    }
    for (int late = 0; late < 2; late++) {
        OK(gcoll_start_all(requests + (late ? 0 : COUNT), COUNT));
        sum_check(world, 1);
        OK(gcoll_start_all(requests + (late ? COUNT : 0), COUNT));
        OK(gcoll_wait_all(requests, 2 * COUNT));
        for (int i = 0; i < COUNT; i++) {
            CHECK(memcmp(sent[i], received[i], list[i]) == 0 && received[i][list[i]] == GUARD);
            memset(received[i], GUARD, list[i]);
        }
    }
    for (int i = 0; i < 2 * COUNT; i++)
        OK(gcoll_request_free(requests[i]));
}

/* Far more than there are receive buffers, while the receiver first sleeps and then waits for
 * something else. */
static void unexpected(gcoll_comm *world, int rank)
{
    enum {
        COUNT = 1500
    };
    static gcoll_request *sends[COUNT];
    static int values[COUNT][64];

    sum_check(world, 1);
    for (int i = 0; i < COUNT && rank == 0; i++) {
        values[i][0] = i;
        pass(world, 0, (char *)values[i], 4 + i % 250, &sends[i]);
        OK(gcoll_start(sends[i]));
    }
    usleep(rank * 100000);
    sum_check(world, 2);
    for (int i = 0; i < COUNT; i++) {
        if (rank == 1)
            pass(world, 0, (char *)values[i], 4 + i % 250, NULL);
        else
            OK(gcoll_wait(sends[i]));
        CHECK(values[i][0] == i);
        OK(gcoll_request_free(sends[i]));
    }
}

/* A registration that outlived its memory would send, or fill, the pages that were there before. */
static void remapped(gcoll_comm *world, int rank)
{
    const size_t bytes = 2L * MIB;
    char *data = NULL;

    for (int round = 1; round <= 3; round++) {
        gcoll_request *request = NULL;

        data = mapped(data, bytes, rank ? 0 : round);
        pass(world, 0, data, bytes, round == 2 ? &request : NULL);
        if (request) {
            OK(gcoll_start(request));
            OK(gcoll_wait(request));
            OK(gcoll_request_free(request));
        }
        CHECK(is_all(data, bytes, round));
    }
}

static void reductions(gcoll_comm *world, int rank)
{
    const size_t count = MIB / 2 + 3;
    int32_t *in = zeroed(count * sizeof(*in)), *out = zeroed(count * sizeof(*out));
    gcoll_request *request;

    OK(gcoll_allreduce(world, in, out, count / 8, GCOLL_INT32, GCOLL_SUM, &request));
    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < count; i++)
            in[i] = (int32_t)i * (rank + 1) + round;
        if (round == 0) {
            OK(gcoll_allreduce(world, in, out, count, GCOLL_INT32, GCOLL_SUM, NULL));
        } else {
            OK(gcoll_start(request));
            OK(gcoll_wait(request));
        }
        for (size_t i = 0; i < (round ? count / 8 : count); i++)
            CHECK(out[i] == (int32_t)i * 3 + 2 * round);
    }
    OK(gcoll_request_free(request));
    free(in);
    free(out);
}

/* The sender overwrites its buffer as soon as its wait is over. The receiver gets an error or the
 * bytes from before, and its own buffer is left alone from then on. */
static void abort_once(gcoll_comm *world, int rank, int aborter)
{
    const size_t bytes = 12L * MIB;
    char *data = mapped(NULL, bytes, !rank);
    gcoll_request *request;
    gcoll_comm *doomed;
    int done = 0;

    OK(gcoll_comm_split(world, 0, 0, &doomed));
    pass(doomed, 0, data, bytes, &request);
    OK(gcoll_start(request));
    while (!*(volatile char *)data)
        OK(gcoll_test(request, &done));
    if (aborter == 0)
        pass(world, 1, NULL, 0, NULL);
    if (rank == aborter)
        OK(gcoll_comm_abort(doomed));
    int result = gcoll_wait(request);

    CHECK(result == GCOLL_ERR_ABORTED || (result == GCOLL_OK && is_all(data, bytes, 1)));
    memset(data, GUARD + rank, bytes);
    OK(gcoll_request_free(request));
    OK(gcoll_comm_free(doomed));
    for (int i = 0; i < 3; i++)
        sum_check(world, i);
    CHECK(is_all(data, bytes, GUARD + rank));
    munmap(data, bytes + 1);
}

static void aborts(gcoll_comm *world, int rank)
{
    abort_once(world, rank, 0);
    abort_once(world, rank, 1);
}

/* Nothing comes back that could wake the sender. */
static void one_way(gcoll_comm *world, int rank)
{
    for (int i = 0; i < 2; i++) {
        int word = rank ? -1 : i;

        pass(world, 0, (char *)&word, sizeof(word), NULL);
        CHECK(word == i);
    }
}

/* As many as a sender can finish alone, sent to a rank that does not look until the sender is gone.
 * The two must have met before. */
static void last_words(gcoll_comm *world, int rank)
{
    enum {
        COUNT = 20
    };

    if (rank == 1) {
        gate_await("spoken");
        usleep(300000);
    }
    for (int i = 0; i < COUNT; i++) {
        int word = rank ? -1 : i;

        pass(world, 0, (char *)&word, sizeof(word), NULL);
        CHECK(word == i);
    }
    if (rank == 0) {
        puts("rank 0 is right");
        fflush(stdout);
        gate_open("spoken");
        _exit(EXIT_SUCCESS);
    }
}

static double seconds_on(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Rank 1 dies with a long message half sent. Rank 0 prints its error, and how long that took. */
static void killed(gcoll_comm *world, int rank)
{
    const size_t bytes = 64L * MIB;
    char *data = memset(zeroed(bytes), rank, 4096);
    gcoll_request *request;
    int done = 0;

    pass(world, 1, data, bytes, &request);
    OK(gcoll_start(request));
    while (rank ? access("begun", F_OK) != 0 : !*(volatile char *)data)
        OK(gcoll_test(request, &done));
    if (rank == 1)
        raise(SIGKILL);
    gate_open("begun");
    double began = seconds_on(CLOCK_MONOTONIC);

    /* The message may have got through before the signal. */
    CHECK(gcoll_wait(request) == GCOLL_ERR_PEER || gcoll_barrier(world, NULL) == GCOLL_ERR_PEER);
    printf("after %.2f s: %s\n", seconds_on(CLOCK_MONOTONIC) - began, gcoll_last_error());
    OK(gcoll_request_free(request));
    free(data);
}

/* A busy host stretches a guest's CPU time, so this only tells sleeping from spinning. */
static void sleeps(gcoll_comm *world, int rank)
{
    sum_check(world, 1);
    double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);

    sleep(rank * 3);
    sum_check(world, 2);
    CHECK(seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before < 1.5);
}

static void handlers(gcoll_comm *world, int rank)
{
    struct sigaction action;

    (void)rank;
    sum_check(world, 1);
    for (int number = 1; number < SIGRTMIN; number++)
        CHECK(sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_DFL ||
              action.sa_handler == SIG_IGN);
}

/* For a test that changes the network between two scenarios. */
static void pause_for_test(gcoll_comm *world, int rank)
{
    (void)world;
    gate_open(rank ? "paused1" : "paused0");
    gate_await("resume");
}

/* After each start, and after the end, runs the command in $OBSERVER. */
static void restarts(gcoll_comm *world, int rank)
{
    const char *observer = getenv("OBSERVER");
    char *data = marked(2L * MIB, rank);
    gcoll_request *request;

    pass(world, 0, data, 2L * MIB, &request);
    for (int round = 0; round < 3; round++) {
        OK(gcoll_start(request));
        OK(gcoll_wait(request));
        CHECK(observer && system(observer) == 0);
    }
    OK(gcoll_request_free(request));
    CHECK(observer && system(observer) == 0);
}

static const struct scenario scenarios[] = {
    { "sizes", sizes },
    { "unexpected", unexpected },
    { "remapped", remapped },
    { "reductions", reductions },
    { "aborts", aborts },
    { "last-words", last_words },
    { "killed", killed },
    { "sleeps", sleeps },
    { "handlers", handlers },
    { "restarts", restarts },
    { "pause", pause_for_test },
    { "one-way", one_way },
    { NULL, NULL },
};

/* Several scenarios share a process where starting one is slow. */
int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        scenario_play(scenarios, argv[i]);
    return EXIT_SUCCESS;
}
