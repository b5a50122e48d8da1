/* Prints the largest growth of a rank's memory, beyond the program's own buffers, after small and
 * large collectives of every kind. RSS counts all shared pages that the rank has touched; PSS
 * divides each among its users. */
#include "backend.h"
#include "process.h"
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUFFER_BYTES = 16 << 20
};

static double resident_bytes(const char *field)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    double kibibytes = -1;
    char line[256];

    if (!file)
        die("cannot open /proc/self/smaps_rollup");
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtod(line + strlen(field), NULL);
    }
    fclose(file);
    if (kibibytes < 0)
        die("cannot understand /proc/self/smaps_rollup");
    return 1024 * kibibytes;
}

static void exercise(struct call call)
{
    const struct collective_shape *shape = &collective_shapes[call.collective];
    size_t blocks = shape->in_blocks || shape->out_blocks ? backend_size() : 1;

    for (call.count = BUFFER_BYTES / sizeof(float) / blocks; call.count > 0; call.count /= 16) {
        workload_fill(&call);
        backend_run(&call);
        workload_check(&call);
    }
}

int main(void)
{
    struct call call = { .in = allocate(BUFFER_BYTES), .out = allocate(BUFFER_BYTES) };
    double rss = -resident_bytes("Rss:"), pss = -resident_bytes("Pss:");

    backend_open();
    for (call.collective = 0; call.collective < COLLECTIVE_COUNT; call.collective++)
        exercise(call);
    backend_max(0);
    rss += resident_bytes("Rss:");
    pss += resident_bytes("Pss:");
    rss = backend_max(rss);
    pss = backend_max(pss);
    if (backend_rank() == 0)
        printf("{\"rss\": %.0f, \"pss\": %.0f}\n", rss, pss);
    backend_close();
    free(call.in);
    free(call.out);
    return 0;
}
