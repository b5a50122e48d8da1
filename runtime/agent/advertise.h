/* The addresses and interfaces that other libraries are told to use. */
#pragma once

#include "agent/agent.h"

enum {
    ADVERTISED_BYTES = MAX_RAILS * 80
};

/* An empty list of interfaces leaves the choice to the library. */
struct advertised {
    char master[ADVERTISED_BYTES];      /* rank 0's node, for PyTorch */
    char coordinator[ADVERTISED_BYTES]; /* the same as JAX takes it before ":PORT" */
    char gloo[ADVERTISED_BYTES], nccl[ADVERTISED_BYTES];
};

struct advertised advertised_for(const struct task *task);
