/* Times collectives: timing now|prepared|both MILLISECONDS COLLECTIVE:BYTES...
 *
 * Prints a JSON line for each case, with the slowest rank's mean seconds per call. `both`
 * alternates short batches of the two modes, so that drift hits them alike, and gives each mode's
 * median batch. The root moves on with every call: a fixed root would run ahead as far as its
 * library buffers, and the result would show that depth instead of the time of a call.
 *
 * Two jobs can take turns, case by case. A rank then waits for a byte from the FIFO $OWN_TURN.RANK,
 * and passes it to $NEXT_TURN.RANK. */
#include "backend.h"
#include "process.h"
#include "workload.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum mode {
    NOW,
    PREPARED
};

enum {
    MIN_CALLS = 3,
    MAX_BATCHES = 41
};

struct timed_case {
    struct call call;
    int roots;
    struct prepared **by_root;
};

static void call_once(struct timed_case *timed, enum mode mode)
{
    if (mode == PREPARED)
        backend_start_and_wait(timed->by_root[timed->call.root]);
    else
        backend_run(&timed->call);
}

static double seconds_per_call(struct timed_case *timed, enum mode mode, long calls)
{
    backend_run(&(struct call){ .collective = BARRIER });
    double start = now_seconds();
    for (long i = 0; i < calls; i++) {
        call_once(timed, mode);
        if (++timed->call.root == timed->roots)
            timed->call.root = 0;
    }
    return backend_max(now_seconds() - start) / (double)calls;
}

static long calls_within(double seconds, double per_call, long least)
{
    long calls = (long)(seconds / per_call);

    return calls > least ? calls : least;
}

/* Returns an estimate of the time per call, the same on all ranks. */
static double warm_up(struct timed_case *timed, enum mode mode, double budget)
{
    /* The first call may open links, so it says nothing about the others. */
    seconds_per_call(timed, mode, 1);
    for (long calls = 1;; calls *= 3) {
        double per_call = seconds_per_call(timed, mode, calls);

        if (per_call * (double)calls > budget / 10)
            return per_call;
    }
}

static void verify(struct timed_case *timed, enum mode mode)
{
    workload_fill(&timed->call);
    call_once(timed, mode);
    workload_check(&timed->call);
}

static double measure(struct timed_case *timed, enum mode mode, double budget)
{
    long calls = calls_within(budget, warm_up(timed, mode, budget), MIN_CALLS);
    double seconds = seconds_per_call(timed, mode, calls);

    verify(timed, mode);
    return seconds;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static void measure_both(struct timed_case *timed, double budget, double seconds[2])
{
    double samples[2][MAX_BATCHES];

    warm_up(timed, PREPARED, budget);
    double per_call = warm_up(timed, NOW, budget);
    /* Whole turns of the root, so that every batch does the same work. */
    long calls = timed->roots * calls_within(budget / MAX_BATCHES, per_call * timed->roots, 1);
    long batches = calls_within(budget, per_call * (double)calls, MIN_CALLS);

    if (batches > MAX_BATCHES)
        batches = MAX_BATCHES;
    for (long batch = 0; batch < batches; batch++) {
        for (int turn = 0; turn < 2; turn++) {
            enum mode mode = (batch + turn) % 2 ? PREPARED : NOW;

            samples[mode][batch] = seconds_per_call(timed, mode, calls);
        }
    }
    for (enum mode mode = NOW; mode <= PREPARED; mode++) {
        qsort(samples[mode], batches, sizeof(double), compare_doubles);
        seconds[mode] = samples[mode][batches / 2];
        verify(timed, mode);
    }
}

static void case_open(struct timed_case *timed, const char *text, bool prepare)
{
    struct call call = workload_parse(text);

    call.in = allocate(workload_in_count(&call) * sizeof(float));
    call.out = allocate(workload_out_count(&call) * sizeof(float));
    workload_fill(&call);
    timed->call = call;
    timed->roots = collective_shapes[call.collective].rooted ? backend_size() : 1;
    timed->by_root = allocate(timed->roots * sizeof(*timed->by_root));
    for (; prepare && call.root < timed->roots; call.root++)
        timed->by_root[call.root] = backend_prepare(&call);
}

static void case_close(struct timed_case *timed)
{
    for (int root = 0; root < timed->roots && timed->by_root[root]; root++)
        backend_release(timed->by_root[root]);
    free(timed->by_root);
    free(timed->call.in);
    free(timed->call.out);
}

static void time_case(const char *text, bool now, bool prepared, double budget)
{
    enum mode only = now ? NOW : PREPARED;
    double seconds[2] = { 0 };
    struct timed_case timed;

    case_open(&timed, text, prepared);
    if (now && prepared)
        measure_both(&timed, budget, seconds);
    else
        seconds[only] = measure(&timed, only, budget);
    /* Nothing is reported until every rank has found its result right. */
    backend_max(0);
    if (backend_rank() == 0) {
        printf("{\"collective\": \"%s\", \"bytes\": %zu, \"now\": %g, \"prepared\": %g}\n",
               collective_shapes[timed.call.collective].name, timed.call.count * sizeof(float),
               seconds[NOW], seconds[PREPARED]);
        fflush(stdout);
    }
    case_close(&timed);
}

static void turn_pass(const char *variable, bool waits)
{
    char path[4096], token = 0;

    if (!getenv(variable))
        return;
    snprintf(path, sizeof(path), "%s.%d", getenv(variable), backend_rank());
    int fd = open(path, O_RDWR);

    if (fd < 0 || (waits ? read(fd, &token, 1) : write(fd, &token, 1)) != 1)
        die("cannot take turns");
    close(fd);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 3 ? argv[1] : "";
    bool both = strcmp(mode, "both") == 0;
    bool now = both || strcmp(mode, "now") == 0, prepared = both || strcmp(mode, "prepared") == 0;

    if (!now && !prepared)
        die("usage: timing now|prepared|both MILLISECONDS COLLECTIVE:BYTES...");
    /* Before, so that the library's memory is local; after, because it may have rebound us. */
    pin_task();
    backend_open();
    pin_task();
    if (backend_size() != task_count())
        die("the tasks did not form one world");
    for (int i = 3; i < argc; i++) {
        turn_pass("OWN_TURN", true);
        time_case(argv[i], now, prepared, strtod(argv[2], NULL) / 1000);
        turn_pass("NEXT_TURN", false);
    }
    backend_close();
    return 0;
}
