/* Tree phases, from which algorithms are built: reduce one span up a tree over a group, or
 * broadcast one down. */
#pragma once

#include "algo/schedule.h"

/* A tree's form is one of these, or a radix from 2 to 8 for a k-nomial tree. */
enum {
    TREE_CHAIN = -1,
    /* Balanced, with its leaves at the odd distances from the root: two such trees whose roots are
     * neighbours have no inner member in common, bar the roots. */
    TREE_BINARY = -2,
    TREE_IN_NODE = -3, /* along the hierarchy, over a group_host() */
};

/* Reduces every `source` into the root's `result`. Inner members use `partial`, as does
 * the root until its last child. */
struct phase *tree_reduce_add(struct schedule *schedule, struct group group, int form, int root,
                              struct span source, struct span partial, struct span result);

struct phase *tree_broadcast_add(struct schedule *schedule, struct group group, int form, int root,
                                 struct span span);
