/* The addresses and interfaces that other libraries are told to use. Those libraries bind no source
 * address, take an interface's first address and listen on any port, so gcoll names only what the
 * probes have shown to work in that way. */
#pragma once

#include "launch/agent/agent.h"

enum {
    ADVERTISED_BYTES = MAX_RAILS * 80
};

/* An empty list of interfaces leaves the choice to the library. */
struct advertised {
    char master[NODE_NAME_BYTES];          /* rank 0's node, for PyTorch */
    char coordinator[NODE_NAME_BYTES + 2]; /* the same as JAX takes it before ":PORT" */
    char gloo[ADVERTISED_BYTES];           /* one name */
    char nccl[ADVERTISED_BYTES];           /* names, with commas */
};

struct advertised advertised_for(const struct task *task);
