/* The catalogue of algorithms. Each has a collective, a name, and a function that plans one
 * segment. schedule.h says how an algorithm is written. */
#pragma once

#include <stdint.h>

#include "algo/schedule.h"
#include "util/error.h"

struct algorithm {
    enum collective collective; /* as collective_family() gives it */
    const char *name;
    void (*plan)(struct schedule *schedule);
    /* Scratch elements for segments of `count`: the most that any rank needs. NULL for none. */
    size_t (*scratch)(const struct shape *shape, size_t count);
    /* How many messages a segment is split into between two nodes. NULL for one. */
    int (*pieces)(const struct layout *layout);
    /* The least segment that gives work to every rank of a node, in bytes. NULL for any. */
    size_t (*full_segment)(const struct layout *layout, int pieces);
    /* In an alltoallv, the head has one size on all ranks and travels in bundles, with the counts
     * in its first segment. The tail goes pairwise. */
    bool bundles;
};

extern const struct algorithm allreduce_recursive_doubling, allreduce_halving_doubling,
    allreduce_ring, allreduce_double_tree, broadcast_knomial, broadcast_pipeline, reduce_knomial,
    reduce_pipeline, allgather_direct, allgather_ring, allgather_logarithmic, reduce_scatter_direct,
    reduce_scatter_ring, reduce_scatter_logarithmic, alltoall_pairwise, alltoall_aggregated,
    alltoall_bruck, gather_direct, gather_logarithmic, scatter_direct, scatter_logarithmic,
    allgather_relayed, reduce_scatter_relayed, alltoall_relayed, gather_relayed, scatter_relayed,
    allreduce_hierarchical, broadcast_hierarchical, reduce_hierarchical, allgather_hierarchical,
    reduce_scatter_hierarchical, alltoall_hierarchical, point_to_point;

/* Adds a check that the ranks agree on the root. A root that only sends would never notice a second
 * root. So a root other than rank 0 also receives from rank 0, which can agree with only one of
 * them. `phase` is the first in which the root sends. */
void root_check_add(struct phase *phase);

/* Each collective's are adjacent. Ends with NULL. */
extern const struct algorithm *const algorithms[];

const char *collective_name(enum collective collective);

/* COLLECTIVE_COUNT if there is none. */
enum collective collective_find(const char *name);

/* The collective whose algorithms serve this one: a barrier is an allreduce of one byte. */
enum collective collective_family(enum collective collective);

const struct algorithm *algorithm_find(enum collective collective, const char *name);

/* The names of a collective's algorithms; NULL past the last. */
const char *algorithm_name_at(enum collective collective, int index);

/* Parses an override such as GCOLL_ALGORITHM: a list of NAME, for every collective that has it, or
 * COLLECTIVE:NAME. `override` gets a set of indexes into `algorithms`, with at most one for a
 * collective. `origin` names the setting in the error. */
int override_parse(const char *origin, const char *text, uint64_t *override, struct error *error);

/* Checks the names in one rule of a tuning table. `number` counts the rules from 1. */
int rule_names_check(unsigned number, const char *collective, const char *algorithm,
                     struct error *error);

/* Whether the hierarchical alltoall is more than another name for the pairwise one. */
bool alltoall_transposes(const struct shape *shape);
