/* Orders a communicator's ranks by node, and maps the members of a group to ranks. */
#include "algo/layout.h"

#include <string.h>

/* Counts each node's ranks into node_start, and leaves each rank's local index in position_of. */
static int nodes_count(int size, const int *node_of, int *position_of, int *node_start)
{
    int nodes = 0;

    memset(node_start, 0, (size + 1) * sizeof(int));
    for (int rank = 0; rank < size; rank++) {
        position_of[rank] = node_start[node_of[rank] + 1]++;
        if (node_of[rank] >= nodes)
            nodes = node_of[rank] + 1;
    }
    return nodes;
}

void layout_init(struct layout *layout, int size, int rank, int *storage)
{
    int *node_of = storage, *order = node_of + size + 1;
    int *position_of = order + size + 1, *node_start = position_of + size + 1;

    *layout = (struct layout){
        .size = size,
        .rank = rank,
        .nodes = nodes_count(size, node_of, position_of, node_start),
        .min_local = size,
        .node_of = node_of,
        .order = order,
        .position_of = position_of,
        .node_start = node_start,
    };
    for (int node = 0; node < layout->nodes; node++) {
        int count = node_start[node + 1];

        layout->min_local = count < layout->min_local ? count : layout->min_local;
        layout->max_local = count > layout->max_local ? count : layout->max_local;
        node_start[node + 1] += node_start[node];
    }
    for (int i = 0; i < size; i++) {
        position_of[i] += node_start[node_of[i]];
        order[position_of[i]] = i;
    }
    order[size] = size;

    /* Within one node all pairs are equally near, so algorithms see a node per rank. */
    layout->networked = layout->nodes > 1;
    if (!layout->networked) {
        layout->node_of = layout->node_start = order;
        layout->nodes = size;
        layout->min_local = layout->max_local = 1;
    }
}

static int rotated_index(const struct layout *layout, int rotation)
{
    return wrap(layout_local(layout, layout->rank) - rotation,
                layout_node_size(layout, layout_node(layout)));
}

static int rotated_member(const struct layout *layout, int node, int index)
{
    return layout->order[layout->node_start[node] + wrap(index, layout_node_size(layout, node))];
}

struct group group_all(const struct layout *layout, int rotation)
{
    int index = layout->node_start[layout_node(layout)] + rotated_index(layout, rotation);

    return (struct group){ layout, GROUP_ALL, layout->size, index, rotation };
}

struct group group_node(const struct layout *layout, int rotation)
{
    int size = layout_node_size(layout, layout_node(layout));

    return (struct group){ layout, GROUP_NODE, size, rotated_index(layout, rotation), rotation };
}

struct group group_across(const struct layout *layout, int rotation)
{
    int index = rotated_index(layout, rotation) == 0 ? layout_node(layout) : -1;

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
        return rotated_member(layout, layout_node(layout), index + group->rotation);
    int node = layout->node_of[layout->order[index]];

    return rotated_member(layout, node, index - layout->node_start[node] + group->rotation);
}
