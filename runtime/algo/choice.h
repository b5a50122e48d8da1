/* Selects the algorithm for a call, and cuts the call into segments. Every rank must come to the
 * same choice, so the choice rests only on what all ranks know. */
#pragma once

#include <stdint.h>

#include "algo/algorithm.h"

/* Use `algorithm` for its collective while a block has at most `max_bytes`. */
struct preference {
    const struct algorithm *algorithm;
    uint64_t max_bytes;
};

struct selection {
    int rails;                            /* the fewest that any node has */
    const struct preference *preferences; /* the first that fits beats the built-in rules */
    int preference_count;
    bool oversubscribed; /* nodes may differ, as this changes no message */
};

struct choice {
    const struct algorithm *algorithm;
    size_t head_count, body_count; /* elements per block in the first segment, and in the rest */
    size_t segments;
    int executors;  /* segments in flight */
    size_t scratch; /* elements per executor */
};

struct choice choice_make(const struct shape *shape, const struct selection *selection);

/* As choice_make(), with the algorithm and segment size given, for the simulator. */
struct choice choice_cut(const struct shape *shape, const struct algorithm *algorithm,
                         size_t head_count, size_t body_count, int executors);

/* Fills in the schedule of one segment. */
void choice_plan(const struct choice *choice, const struct shape *shape, size_t segment,
                 struct schedule *schedule);
