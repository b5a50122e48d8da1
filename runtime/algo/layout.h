/* A communicator's layout, which says on which node each rank is, and the groups over which the
 * phases of an algorithm run: all ranks, the ranks of one node, or one leader from each node. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "algo/hierarchy.h"
#include "util/sequence.h"

struct layout {
    int size, rank;
    int node, local; /* the caller's node, and its index there */
    bool networked;  /* false within one node, where `nodes` is `size`: see layout_init() */
    int nodes;       /* numbered by their lowest rank */
    int min_local, max_local; /* ranks on the emptiest and the fullest node */
    /* How many pairs of a local and a remote rank a node should connect, and how many of its ranks
     * may therefore take turns as its leader. */
    int pair_budget, leaders;
    struct sequence order;       /* the ranks, node by node */
    struct sequence position_of; /* by rank, its index in `order` */
    int *node_start;             /* by node, an index in `order`; nodes + 1 entries */
    struct hierarchy *hierarchy; /* of the members of group_host(); the caller's to set */
};

/* `node_of` has each rank's node, and is overwritten. False if memory runs out. */
bool layout_init(struct layout *layout, int size, int rank, int *node_of);
void layout_free(struct layout *layout);

/* Makes this the layout as another rank sees it. */
void layout_set_rank(struct layout *layout, int rank);

/* Without this there is no limit. */
void layout_set_budget(struct layout *layout, int pairs);

int layout_node_of(const struct layout *layout, int rank);

static inline int layout_rank_at(const struct layout *layout, int position)
{
    return sequence_at(&layout->order, position);
}

static inline int layout_position(const struct layout *layout, int rank)
{
    return sequence_at(&layout->position_of, rank);
}

static inline int layout_real_nodes(const struct layout *layout)
{
    return layout->networked ? layout->nodes : 1;
}

/* On the fullest real node. */
static inline int layout_ranks_per_node(const struct layout *layout)
{
    return layout->networked ? layout->max_local : layout->size;
}

static inline int layout_node_size(const struct layout *layout, int node)
{
    return layout->node_start[node + 1] - layout->node_start[node];
}

static inline int layout_local(const struct layout *layout, int rank)
{
    return layout_position(layout, rank) - layout->node_start[layout_node_of(layout, rank)];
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

/* The same, but also within one node, where it is group_all(). */
static inline struct group group_host(const struct layout *layout, int rotation)
{
    return layout->networked ? group_node(layout, rotation) : group_all(layout, 0);
}

/* One rank of each node: member 0 of its group_node(). */
struct group group_across(const struct layout *layout, int rotation);

/* The rank of a member. The index wraps round. */
int group_rank(const struct group *group, int index);
