/* in_a_loop HOW: never calls gcoll. Until the gate "go" opens, rank 1 is in a function of its own
 * and the others in another. With HOW "stop", rank 1 stops itself there. */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#include "gate.h"

static volatile unsigned long rounds;

static inline __attribute__((always_inline)) void never_converge(int stops)
{
    if (stops)
        raise(SIGSTOP);
    while (access("go", F_OK) != 0)
        for (int i = 0; i < 100000; i++)
            rounds++;
}

static __attribute__((noinline)) void solve(int stops)
{
    never_converge(stops);
    rounds++;
}

/* A sleep that ended early would show that the command has disturbed it. */
static __attribute__((noinline)) void await_solution(void)
{
    while (access("go", F_OK) != 0)
        CHECK(nanosleep(&(struct timespec){ .tv_nsec = 50000000 }, NULL) == 0);
}

int main(int argc, char **argv)
{
    const char *rank = getenv("GCOLL_RANK");

    CHECK(argc == 2 && rank);
    /* As the manual says, for a host with Yama. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    gate_open(rank);
    if (!strcmp(rank, "1"))
        solve(!strcmp(argv[1], "stop"));
    else
        await_solution();
    puts("finished");
    return EXIT_SUCCESS;
}
