/* Prints the slowest rank's time from main to its first finished allreduce. */
#include "backend.h"
#include "process.h"

#include <stdio.h>

int main(void)
{
    double start = now_seconds();
    float one = 1, sum = 0;

    backend_open();
    backend_run(&(struct call){ .collective = ALLREDUCE, .in = &one, .out = &sum, .count = 1 });
    double seconds = backend_max(now_seconds() - start);

    if (sum != (float)task_count())
        die("wrong result");
    if (backend_rank() == 0)
        printf("{\"seconds\": %g}\n", seconds);
    backend_close();
    return 0;
}
