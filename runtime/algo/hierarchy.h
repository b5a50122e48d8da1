/* The hierarchy of a communicator's ranks on one node: groups that share a cache, groups of those
 * within a NUMA node, and so on up to sockets and the whole node. A level joins at most 8 groups.
 *
 * It gives a tree for every root. In each group, one member stands for the root: the root itself,
 * or else the member that has the root's place among its own. So data crosses each boundary once,
 * and the trees of different roots keep different members busy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/locality.h"

enum {
    MAX_CHILDREN = 96,
    /* So few ranks form one group, wherever they are. */
    FEW_RANKS = 4
};

/* Members are numbered as in the layout, from 0 on each node. */
struct relatives {
    int parent; /* or -1 */
    int child_count;
    int children[MAX_CHILDREN];
};

struct hierarchy {
    int levels;
    /* First the members, in the order of their localities; then the groups, level by level. */
    struct hierarchy_group {
        uint16_t parent, first_child, child_count, size;
    } * groups;
    uint16_t *member_of, *group_of;
};

/* Without `localities` the ranks take turns on their CPUs. Each level then costs a turn of them
 * all, so it joins 32. The caller frees the result, which is NULL without memory. */
struct hierarchy *hierarchy_make(const struct locality *localities, int size);

/* Adds the member's relatives at one level of the root's tree, counted from the members upward. */
void hierarchy_relatives(const struct hierarchy *hierarchy, int level, int member, int root,
                         struct relatives *relatives);

/* Whether the levels below this one join the member with no other. */
bool hierarchy_is_alone(const struct hierarchy *hierarchy, int level, int member);
