/* The data of each collective: how large it is, what goes in, and what must come out. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "backend.h"

#include <stdbool.h>

struct collective_shape {
    const char *name;
    bool rooted;
    bool in_blocks, out_blocks; /* the buffer holds one block for each rank */
};

extern const struct collective_shape collective_shapes[COLLECTIVE_COUNT];

/* Reads COLLECTIVE:BYTES. The call has no buffers yet. */
struct call workload_parse(const char *text);

size_t workload_in_count(const struct call *call);
size_t workload_out_count(const struct call *call);

/* Writes inputs that no earlier call had, and spoils the output. All ranks call it alike. */
void workload_fill(const struct call *call);

/* Ends the program unless the output is right for the last workload_fill. */
void workload_check(const struct call *call);

#endif
