/* What the benchmark programs need from a collective library. Each program is linked once with
 * backend_gcoll.c and once with backend_mpi.c, so all libraries run the same loops. A call that
 * fails ends the program. */
#ifndef BENCH_BACKEND_H
#define BENCH_BACKEND_H

#include <stdbool.h>
#include <stddef.h>

enum collective {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    COLLECTIVE_COUNT
};

/* One call on all ranks. Reductions sum, and a broadcast uses `out` alone. An allreduce that is run
 * at once may have `in == out`. */
struct call {
    enum collective collective;
    float *in, *out;
    size_t count; /* per peer, where there are blocks */
    int root;
};

struct prepared;

/* False for gcoll. */
extern const bool backend_is_peer;

void backend_open(void);
void backend_close(void);
int backend_rank(void);
int backend_size(void);

void backend_run(const struct call *call);
struct prepared *backend_prepare(const struct call *call);
void backend_start_and_wait(struct prepared *prepared);
void backend_release(struct prepared *prepared);

/* The largest of all ranks' values. No rank returns before all have called. */
double backend_max(double value);

#endif
