/* Sums a series for pi, and goes on when ranks die: the survivors shrink their communicator and
 * share the work afresh. To show that, the last rank kills itself halfway.
 *
 *     srun --gcoll --no-kill --kill-on-bad-exit=0 --wait=0 -N2 -n4 ./survive */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <gcoll.h>

enum {
    STEPS = 10,
    TERMS = 100000 /* in a step */
};

struct state {
    double steps, sum;
};

static int step_run(gcoll_comm *comm, struct state *state)
{
    long first = (long)state->steps * TERMS;
    double part = 0;

    for (long i = first + gcoll_rank(comm); i < first + TERMS; i += gcoll_size(comm))
        part += (i % 2 ? -4.0 : 4.0) / (double)(2 * i + 1);
    int result = gcoll_allreduce(comm, &part, &part, 1, GCOLL_FLOAT64, GCOLL_SUM, NULL);

    if (result == GCOLL_OK)
        *state = (struct state){ state->steps + 1, state->sum + part };
    return result;
}

int main(void)
{
    gcoll_comm *comm, *survivors;
    struct state state = { 0 };
    int result = gcoll_comm_get("world", &comm);

    if (result != GCOLL_OK) {
        fprintf(stderr, "%s\n", gcoll_last_error());
        return EXIT_FAILURE;
    }
    int doomed = gcoll_rank(comm) > 0 && gcoll_rank(comm) == gcoll_size(comm) - 1;

    while (result == GCOLL_OK && state.steps < STEPS) {
        if (doomed && 2 * state.steps == STEPS)
            raise(SIGKILL);
        result = step_run(comm, &state);
        while (result == GCOLL_ERR_PEER || result == GCOLL_ERR_ABORTED) {
            if (gcoll_rank(comm) == 0)
                printf("%s\n", gcoll_last_error());
            if ((result = gcoll_comm_shrink(comm, &survivors)) != GCOLL_OK)
                break;
            gcoll_comm_free(comm);
            comm = survivors;
            /* A collective may have failed on some ranks only, so all take one rank's state. */
            result = gcoll_broadcast(comm, &state, 2, GCOLL_FLOAT64, 0, NULL);
        }
    }
    if (result != GCOLL_OK)
        fprintf(stderr, "%s\n", gcoll_last_error());
    else if (gcoll_rank(comm) == 0)
        printf("%d ranks are left, and pi is about %.6f\n", gcoll_size(comm), state.sum);
    gcoll_comm_free(comm);
    return result == GCOLL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
