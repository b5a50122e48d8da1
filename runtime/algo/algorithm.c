/* The table of all algorithms, and the lookup of collectives and algorithms by name. */
#include "algo/algorithm.h"

#include <string.h>

const struct algorithm *const algorithms[] = {
    &allreduce_recursive_doubling,
    &allreduce_halving_doubling,
    &allreduce_ring,
    &allreduce_double_tree,
    &broadcast_knomial,
    &broadcast_pipeline,
    &reduce_knomial,
    &reduce_pipeline,
    &allgather_direct,
    &allgather_ring,
    &allgather_logarithmic,
    &reduce_scatter_direct,
    &reduce_scatter_ring,
    &reduce_scatter_logarithmic,
    &alltoall_pairwise,
    &alltoall_aggregated,
    &alltoall_bruck,
    &gather_direct,
    &gather_logarithmic,
    &scatter_direct,
    &scatter_logarithmic,
    NULL,
};

const char *collective_name(enum collective collective)
{
    static const char *const names[COLLECTIVE_COUNT] = {
        "barrier",   "broadcast", "reduce", "allreduce", "reduce_scatter",
        "allgather", "alltoall",  "gather", "scatter",   "allgatherv",
        "alltoallv", "send",      "recv",
    };

    return collective < COLLECTIVE_COUNT ? names[collective] : "unknown";
}

enum collective collective_find(const char *name)
{
    enum collective collective = 0;

    while (collective < COLLECTIVE_COUNT && strcmp(collective_name(collective), name) != 0)
        collective++;
    return collective;
}

enum collective collective_family(enum collective collective)
{
    switch (collective) {
    case COLLECTIVE_BARRIER:
        return COLLECTIVE_ALLREDUCE;
    case COLLECTIVE_ALLGATHERV:
        return COLLECTIVE_ALLGATHER;
    case COLLECTIVE_ALLTOALLV:
        return COLLECTIVE_ALLTOALL;
    default:
        return collective;
    }
}

const struct algorithm *algorithm_find(enum collective collective, const char *name)
{
    for (const struct algorithm *const *each = algorithms; *each; each++)
        if ((*each)->collective == collective_family(collective) && !strcmp((*each)->name, name))
            return *each;
    return NULL;
}
