/* Times each of a program's first calls: first_calls CALLS COLLECTIVE:BYTES
 *
 * Only a barrier comes before them, and nothing between them, in which a shaped link could save up
 * for a burst. A call lasts from when the last rank ended the one before until the last ends it. */
#include "backend.h"
#include "process.h"
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    long calls = argc == 3 ? strtol(argv[1], NULL, 10) : 0;

    if (calls < 1)
        die("usage: first_calls CALLS COLLECTIVE:BYTES");
    struct call call = workload_parse(argv[2]);
    double *ends = allocate(calls * sizeof(*ends));

    pin_task();
    backend_open();
    pin_task();
    call.in = allocate(workload_in_count(&call) * sizeof(float));
    call.out = allocate(workload_out_count(&call) * sizeof(float));
    workload_fill(&call);
    backend_run(&(struct call){ .collective = BARRIER });
    double start = now_seconds();

    for (long i = 0; i < calls; i++) {
        backend_run(&call);
        ends[i] = now_seconds() - start;
    }
    backend_max(0);
    workload_check(&call);
    for (long i = 0; i < calls; i++)
        ends[i] = backend_max(ends[i]);
    for (long i = 0; i < calls && backend_rank() == 0; i++)
        printf("{\"seconds\": %g}\n", ends[i] - (i ? ends[i - 1] : 0));
    backend_close();
    free(call.in);
    free(call.out);
    free(ends);
    return 0;
}
