/* Runs the real algorithm functions for all ranks in one process.
 *
 * Sends are unbuffered and ranks advance in a seeded random order, so an algorithm that relies on
 * eager delivery deadlocks. Elements are random 64-bit tokens whose sum shows that each
 * contribution came exactly once, with a hash of how they were combined that must be equal on all
 * ranks. */
#pragma once

#include <stdint.h>

#include "algo/choice.h"

enum sim_layout {
    SIM_ONE_NODE,
    SIM_BLOCKS,
    SIM_CYCLIC,
    SIM_UNEVEN,
    SIM_LAYOUTS
};

struct sim_case {
    const struct algorithm *algorithm;
    enum collective collective;
    int size, per_node;
    enum sim_layout layout;
    int root;
    bool in_place;
    size_t count, segment_count;
    size_t element_bytes; /* as the algorithm is told; large ones bring out its forms for large
                             calls */
    uint64_t seed;
    bool accumulates; /* partial results have a wider type than the elements */
    int pair_budget;  /* 0 for no limit */
    size_t head_end;  /* as if the ranks of an alltoallv had voted for it */
};

struct sim_result {
    char problem[256]; /* empty if all was right */
    long rounds;       /* the longest chain of messages */
    int roundings; /* to the elements' type: the most that any input met on its way to a result */
    long messages, network_messages;
};

struct sim_result sim_run(const struct sim_case *c);

/* What the library would choose for this many bytes a block. */
const struct algorithm *sim_choice(const struct sim_case *c, size_t bytes);
