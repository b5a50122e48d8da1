/* Works out a node's neighbours from the set of nodes that have left the tree. */
#include "launch/agent/overlay/shape.h"

#include "proto/meeting_record.h"

struct shape {
    const uint8_t *left;
    int node_count, node;
};

/* -1 if all nodes at and below the place have left. */
static int holder_of(const struct shape *shape, int place) /* NOLINT(misc-no-recursion) */
{
    int holder = -1;

    if (place >= shape->node_count)
        return -1;
    if (place == shape->node || !shape->left[place])
        return place;
    for (int i = 1; i <= FAN_OUT && holder < 0; i++)
        holder = holder_of(shape, place * FAN_OUT + i);
    return holder;
}

void shape_neighbours(const uint8_t *left, int node_count, int node,
                      void (*visit)(int neighbour, void *context), void *context)
{
    const struct shape shape = { left, node_count, node };

    for (int place = node; place >= 0; place = parent_of(place)) {
        int holder = holder_of(&shape, place);

        if (holder != node) {
            visit(holder, context);
            return;
        }
        for (int i = 1; i <= FAN_OUT; i++) {
            int child = holder_of(&shape, place * FAN_OUT + i);

            if (child >= 0 && child != node)
                visit(child, context);
        }
    }
}
