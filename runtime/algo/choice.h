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
    bool oversubscribed; /* nodes may differ, as this changes no message between them */
    int node_ranks; /* the most that share a node's rails, also from outside the communicator */
};

/* Every block is cut into a head and a body. The head is one segment, unless the ranks of an
 * alltoallv vote for more (see head.h). All counts are elements of one block. */
struct choice {
    const struct algorithm *algorithm;
    size_t head_count, body_count; /* in the first segment, and in each of the body */
    size_t segments;
    int executors;      /* segments in flight */
    size_t scratch;     /* elements per executor */
    size_t voted_count; /* in each further segment of the head, or 0 if there is no vote */
    size_t head_segments, head_end;
};

/* Whether a copy by the kernel may serve within a node: each message has one reader, and its sender
 * has other work than to copy it. */
static inline bool shape_suits_kernel(const struct shape *shape)
{
    enum collective family = collective_family(shape->collective);
    size_t bytes = shape->count * shape->element_bytes;

    if (family == COLLECTIVE_ALLREDUCE)
        return shape->layout->size == 2 && bytes >= 64 << 10 && bytes < 4 << 20;
    return family == COLLECTIVE_ALLTOALL || family == COLLECTIVE_SCATTER ||
           (family == COLLECTIVE_ALLGATHER && shape->layout->size == 2);
}

struct choice choice_make(const struct shape *shape, const struct selection *selection);

/* As choice_make(), with the algorithm and segment size given, for the simulator. */
struct choice choice_cut(const struct shape *shape, const struct algorithm *algorithm,
                         size_t head_count, size_t body_count, int executors);

/* Lets the head end at element `end`, once the first segment has brought the votes. */
void choice_extend_head(struct choice *choice, const struct shape *shape, size_t end);

/* Fills in the schedule of one segment. */
void choice_plan(const struct choice *choice, const struct shape *shape, size_t segment,
                 struct schedule *schedule);
