/* The catalogue of algorithms. Each has a collective, a name, and a function that plans one
 * segment. schedule.h says how an algorithm is written. */
#pragma once

#include "algo/schedule.h"

struct algorithm {
    enum collective collective; /* as collective_family() gives it */
    const char *name;
    void (*plan)(struct schedule *schedule);
    /* Scratch elements for segments of `count`: the most that any rank needs. NULL for none. */
    size_t (*scratch)(const struct shape *shape, size_t count);
    /* How many messages a segment is split into between two nodes. NULL for one. */
    int (*pieces)(const struct layout *layout);
};

extern const struct algorithm allreduce_recursive_doubling, allreduce_halving_doubling,
    allreduce_ring, allreduce_double_tree, broadcast_knomial, broadcast_pipeline, reduce_knomial,
    reduce_pipeline, allgather_direct, allgather_ring, allgather_logarithmic, reduce_scatter_direct,
    reduce_scatter_ring, reduce_scatter_logarithmic, alltoall_pairwise, alltoall_aggregated,
    alltoall_bruck, gather_direct, gather_logarithmic, scatter_direct, scatter_logarithmic,
    point_to_point;

/* Adds a check that the ranks agree on the root. A root that only sends would never notice a second
 * root. So a root other than rank 0 also receives from rank 0, which can agree with only one of
 * them. `phase` is the first in which the root sends. */
void root_check_add(struct phase *phase);

/* Ends with NULL. */
extern const struct algorithm *const algorithms[];

const char *collective_name(enum collective collective);

/* COLLECTIVE_COUNT if there is none. */
enum collective collective_find(const char *name);

/* The collective whose algorithms serve this one: a barrier is an allreduce of one byte. */
enum collective collective_family(enum collective collective);

const struct algorithm *algorithm_find(enum collective collective, const char *name);
