/* A communicator's layout, which says on which node each rank is, and the groups over which the
 * phases of an algorithm run: all ranks, the ranks of one node, or one leader from each node. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct layout {
    int size, rank;
    bool networked; /* false within one node, where `nodes` is `size`: see layout_init() */
    int nodes;
    int min_local, max_local; /* ranks on the emptiest and the fullest node */
    const int *node_of;       /* by rank; nodes are numbered by their lowest rank */
    const int *order;         /* the ranks, node by node */
    const int *position_of;   /* by rank, its index in `order` */
    const int *node_start;    /* by node, an index in `order`; nodes + 1 entries */
};

static inline size_t layout_storage_ints(int size)
{
    return 4 * ((size_t)size + 1);
}

/* `storage` comes with each rank's node in its first `size` entries. */
void layout_init(struct layout *layout, int size, int rank, int *storage);

static inline int layout_real_nodes(const struct layout *layout)
{
    return layout->networked ? layout->nodes : 1;
}

/* On the fullest real node. */
static inline int layout_ranks_per_node(const struct layout *layout)
{
    return layout->networked ? layout->max_local : layout->size;
}

static inline int layout_node(const struct layout *layout)
{
    return layout->node_of[layout->rank];
}

static inline int layout_node_size(const struct layout *layout, int node)
{
    return layout->node_start[node + 1] - layout->node_start[node];
}

static inline int layout_local(const struct layout *layout, int rank)
{
    return layout->position_of[rank] - layout->node_start[layout->node_of[rank]];
}

static inline int wrap(long value, int size)
{
    if (value >= 0 && value < size)
        return (int)value;
    return (int)((value % size + size) % size);
}

/* Every group counts a node's ranks from the one at `rotation`. Changing `rotation` with each
 * segment rotates the leader, which spreads the traffic between nodes over all ranks and their
 * NICs. */
struct group {
    const struct layout *layout;
    enum {
        GROUP_ALL,
        GROUP_NODE,
        GROUP_ACROSS
    } kind;
    int size;
    int index; /* of the calling rank, or -1 if it is no member */
    int rotation;
};

/* All ranks, node by node. */
struct group group_all(const struct layout *layout, int rotation);

/* The ranks on the caller's node. */
struct group group_node(const struct layout *layout, int rotation);

/* One rank of each node: member 0 of its group_node(). */
struct group group_across(const struct layout *layout, int rotation);

/* The rank of a member. The index wraps round. */
int group_rank(const struct group *group, int index);
