/* Times gcoll, the backend's MPI library and the floors in one pair of processes:
 * paired ordinary|alloc|alloc-in-place MILLISECONDS COLLECTIVE:BYTES...
 *
 * In each round, every contender runs one short batch of calls, and another one goes first. So
 * whatever the host does to the cores hits all alike. Prints a JSON line for each case, with each
 * contender's seconds per call in each round, on the slower rank.
 *
 * With `ordinary`, all use the same buffers. With `alloc`, gcoll uses gcoll_alloc's, the floors use
 * shared buffers of their own, and the peer keeps the ordinary ones. If the backend is gcoll, there
 * is no peer. As in timing.c, the root moves on with every call. */
#include "backend.h"
#include "call_gcoll.h"
#include "floor.h"
#include "process.h"
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RANKS = 2,
    MIN_ROUNDS = 5,
    MAX_ROUNDS = 15,
    MAX_CONTENDERS = 8
};

/* A call this long is not sped up by what the one before left in the cache. */
static const double long_call_seconds = 5e-3;

struct buffers {
    float *in, *out;
};

struct contender {
    const char *name;
    void (*run)(const struct call *call);
    /* The peer ends a batch with a call of its own, since it progresses only within its calls. */
    double (*max)(double value);
    struct call call;
    double estimate; /* seconds per call */
    double seconds[MAX_ROUNDS];
};

struct contest {
    struct buffers ordinary, for_gcoll, for_floors;
    enum floor_medium medium;
    bool in_place;
    double budget; /* seconds for each contender and case */
    struct contender contenders[MAX_CONTENDERS];
    int count;
};

static gcoll_comm *world;

static void own_run(const struct call *call)
{
    call_gcoll(world, call, NULL);
}

static double own_max(double value)
{
    return max_gcoll(world, value);
}

static void calls_run(struct contender *contender, long calls)
{
    int rooted = collective_shapes[contender->call.collective].rooted;

    for (long i = 0; i < calls; i++) {
        contender->run(&contender->call);
        contender->call.root ^= rooted;
    }
}

static double seconds_per_call(struct contender *contender, long calls)
{
    contender->max(0);
    double start = now_seconds();

    calls_run(contender, calls);
    return contender->max(now_seconds() - start) / (double)calls;
}

static void estimate(struct contender *contender, double batch_seconds)
{
    /* The first call may open links and touch pages, so it says nothing about the others. */
    seconds_per_call(contender, 1);
    for (long calls = 1;; calls *= 3) {
        contender->estimate = seconds_per_call(contender, calls);
        if (contender->estimate * (double)calls > batch_seconds / 4)
            return;
    }
}

static double batch_time(struct contender *contender, double batch_seconds)
{
    long roots = collective_shapes[contender->call.collective].rooted ? RANKS : 1;
    long calls = roots * (1 + (long)(batch_seconds / contender->estimate) / roots);

    /* The contender before has left the caches in its own state. */
    if (contender->estimate < long_call_seconds)
        calls_run(contender, roots * (1 + calls / 8 / roots));
    return seconds_per_call(contender, calls);
}

static void verify(struct contender *contender)
{
    workload_fill(&contender->call);
    contender->run(&contender->call);
    workload_check(&contender->call);
    contender->max(0);
}

static struct call call_on(const struct contest *contest, struct call call, struct buffers buffers)
{
    call.in = buffers.in;
    call.out = contest->in_place ? buffers.in : buffers.out;
    return call;
}

static void contenders_choose(struct contest *contest, struct call call)
{
    struct call bare = call_on(contest, call, contest->for_floors);
    struct contender *next = contest->contenders;

    *next++ = (struct contender){ .name = "gcoll",
                                  .run = own_run,
                                  .max = own_max,
                                  .call = call_on(contest, call, contest->for_gcoll) };
    if (backend_is_peer)
        *next++ = (struct contender){ .name = "peer",
                                      .run = backend_run,
                                      .max = backend_max,
                                      .call = call_on(contest, call, contest->ordinary) };
    if (contest->medium == PRIVATE_BUFFERS)
        floors_announce(world, &bare);
    for (const struct floor *floor = floors; floor->name; floor++) {
        if (floor->medium == contest->medium && floor_suits(floor, &bare))
            *next++ = (struct contender){
                .name = floor->name, .run = floor->run, .max = own_max, .call = bare
            };
    }
    contest->count = (int)(next - contest->contenders);
}

static void results_print(const struct contest *contest, const struct call *call, int rounds)
{
    printf("{\"collective\": \"%s\", \"bytes\": %zu, \"seconds\": {",
           collective_shapes[call->collective].name, call->count * sizeof(float));
    for (int i = 0; i < contest->count; i++) {
        printf("%s\"%s\": [", i ? ", " : "", contest->contenders[i].name);
        for (int round = 0; round < rounds; round++)
            printf("%s%.4g", round ? ", " : "", contest->contenders[i].seconds[round]);
        printf("]");
    }
    printf("}}\n");
    fflush(stdout);
}

static void case_time(struct contest *contest, struct call call)
{
    struct contender *contenders = contest->contenders;
    double batch_seconds = contest->budget / MAX_ROUNDS;

    if (contest->in_place && call.collective != ALLREDUCE)
        die("only allreduce is timed in place");
    contenders_choose(contest, call);
    for (int i = 0; i < contest->count; i++)
        estimate(&contenders[i], batch_seconds);
    int rounds = MIN_ROUNDS;

    /* Long calls get fewer rounds, and up to twice the time. */
    while (rounds < MAX_ROUNDS && rounds * contenders[0].estimate < 2 * contest->budget)
        rounds++;
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < contest->count; turn++) {
            /* Backwards in odd rounds, so that none always follows the same one. */
            int place = round % 2 ? contest->count - 1 - turn : turn;
            struct contender *contender = &contenders[(round / 2 + place) % contest->count];

            contender->seconds[round] = batch_time(contender, batch_seconds);
        }
    }
    for (int i = 0; i < contest->count; i++)
        verify(&contenders[i]);
    if (gcoll_rank(world) == 0)
        results_print(contest, &call, rounds);
}

/* Pages that were never written would all be one page of zeros. */
static float *allocate_by_gcoll(size_t bytes)
{
    void *memory;

    require(gcoll_alloc(bytes, &memory));
    return memset(memory, 0, bytes);
}

static void buffers_open(struct contest *contest, size_t bytes, bool shared)
{
    contest->medium = floors_open(world, shared ? bytes : 0);
    contest->ordinary = (struct buffers){ allocate(bytes), allocate(bytes) };
    contest->for_gcoll = contest->for_floors = contest->ordinary;
    if (shared)
        contest->for_gcoll = (struct buffers){ allocate_by_gcoll(bytes), allocate_by_gcoll(bytes) };
    if (contest->medium == SHARED_BUFFERS) {
        floor_buffers(&contest->for_floors.in, &contest->for_floors.out);
        memset(contest->for_floors.in, 0, bytes);
        memset(contest->for_floors.out, 0, bytes);
    }
}

static size_t largest_buffer(char **cases)
{
    size_t count = 1;

    for (; *cases; cases++) {
        struct call call = workload_parse(*cases);

        count = workload_in_count(&call) > count ? workload_in_count(&call) : count;
        count = workload_out_count(&call) > count ? workload_out_count(&call) : count;
    }
    return count * sizeof(float);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 3 ? argv[1] : "";
    struct contest contest = { .in_place = strcmp(mode, "alloc-in-place") == 0 };
    bool shared = contest.in_place || strcmp(mode, "alloc") == 0;

    if (!shared && strcmp(mode, "ordinary") != 0)
        die("usage: paired ordinary|alloc|alloc-in-place MILLISECONDS COLLECTIVE:BYTES...");
    contest.budget = strtod(argv[2], NULL) / 1000;
    /* Before, so that the libraries' memory is local; after, because they may have rebound us. */
    pin_task();
    backend_open();
    require(gcoll_comm_get("world", &world));
    pin_task();
    if (backend_size() != RANKS || gcoll_size(world) != RANKS ||
        gcoll_rank(world) != backend_rank())
        die("both libraries must have the same two ranks");
    buffers_open(&contest, largest_buffer(argv + 3), shared);
    for (int i = 3; i < argc; i++)
        case_time(&contest, workload_parse(argv[i]));
    if (shared) {
        require(gcoll_free(contest.for_gcoll.in));
        require(gcoll_free(contest.for_gcoll.out));
    }
    free(contest.ordinary.in);
    free(contest.ordinary.out);
    backend_close();
    return 0;
}
