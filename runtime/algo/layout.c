/* Orders a communicator's ranks by node, and maps the members of a group to ranks. */
#include "algo/layout.h"

#include <limits.h>

/* Fills in node_start, and turns each rank's node into its position. */
static void positions_find(struct layout *layout, int *node_of)
{
    int *start = layout->node_start;

    for (int rank = 0; rank < layout->size; rank++)
        start[node_of[rank]]++;
    for (int node = 0, end = 0; node <= layout->nodes; node++) {
        int count = start[node];

        if (count > 0 && count < layout->min_local)
            layout->min_local = count;
        layout->max_local = count > layout->max_local ? count : layout->max_local;
        start[node] = end += count;
    }
    for (int rank = layout->size - 1; rank >= 0; rank--)
        node_of[rank] = --start[node_of[rank]];
}

bool layout_init(struct layout *layout, int size, int rank, int *node_of)
{
    *layout = (struct layout){ .size = size, .nodes = 1, .min_local = size };
    for (int i = 0; i < size; i++)
        layout->nodes = node_of[i] < layout->nodes ? layout->nodes : node_of[i] + 1;

    /* Within one node all pairs are equally near, so algorithms see a node per rank. */
    layout->networked = layout->nodes > 1;
    for (int i = 0; i < size && !layout->networked; i++)
        layout->nodes = (node_of[i] = i) + 1;
    int *order = calloc(size, sizeof(int));
    bool made = order && (layout->node_start = calloc(layout->nodes + 1, sizeof(int)));

    if (made) {
        positions_find(layout, node_of);
        for (int i = 0; i < size; i++)
            order[node_of[i]] = i;
        made = sequence_make(&layout->order, order, size) &&
               sequence_make(&layout->position_of, node_of, size);
    }
    free(order);
    if (!made) {
        layout_free(layout);
        return false;
    }
    layout_set_rank(layout, rank);
    layout_set_budget(layout, INT_MAX);
    return true;
}

void layout_free(struct layout *layout)
{
    free(layout->order.storage);
    free(layout->position_of.storage);
    free(layout->node_start);
    free(layout->hierarchy);
}

static int node_at(const struct layout *layout, int position)
{
    int low = 0, high = layout->nodes;

    while (high - low > 1) {
        int middle = (low + high) / 2;

        *(layout->node_start[middle] <= position ? &low : &high) = middle;
    }
    return low;
}

int layout_node_of(const struct layout *layout, int rank)
{
    return layout->max_local == 1 ? rank : node_at(layout, layout_position(layout, rank));
}

void layout_set_rank(struct layout *layout, int rank)
{
    layout->rank = rank;
    layout->node = layout_node_of(layout, rank);
    layout->local = layout_local(layout, rank);
}

/* In the trees and rings, a leader has at most two peers for each doubling of the nodes. */
void layout_set_budget(struct layout *layout, int pairs)
{
    int leaders = pairs / (2 * (32 - __builtin_clz((unsigned)layout->nodes)));

    layout->pair_budget = pairs;
    layout->leaders = leaders < 1 ? 1 : leaders < layout->max_local ? leaders : layout->max_local;
}

static int rotated_index(const struct layout *layout, int rotation)
{
    return wrap(layout->local - rotation, layout_node_size(layout, layout->node));
}

static int rotated_member(const struct layout *layout, int node, int index)
{
    return layout_rank_at(layout,
                          layout->node_start[node] + wrap(index, layout_node_size(layout, node)));
}

struct group group_all(const struct layout *layout, int rotation)
{
    int index = layout->node_start[layout->node] + rotated_index(layout, rotation);

    return (struct group){ layout, GROUP_ALL, layout->size, index, rotation };
}

struct group group_node(const struct layout *layout, int rotation)
{
    int size = layout_node_size(layout, layout->node);

    return (struct group){ layout, GROUP_NODE, size, rotated_index(layout, rotation), rotation };
}

struct group group_across(const struct layout *layout, int rotation)
{
    int index = rotated_index(layout, rotation) == 0 ? layout->node : -1;

    return (struct group){ layout, GROUP_ACROSS, layout->nodes, index, rotation };
}

int group_rank(const struct group *group, int index)
{
    const struct layout *layout = group->layout;

    index = wrap(index, group->size);
    if (layout->max_local == 1 && group->kind != GROUP_NODE)
        return index;
    if (group->kind == GROUP_ACROSS)
        return rotated_member(layout, index, group->rotation);
    if (group->kind == GROUP_NODE)
        return rotated_member(layout, layout->node, index + group->rotation);
    if (group->rotation == 0)
        return layout_rank_at(layout, index);
    int node = node_at(layout, index);

    return rotated_member(layout, node, index - layout->node_start[node] + group->rotation);
}
