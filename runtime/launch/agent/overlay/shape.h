/* The shape of the agents' tree once nodes have left it.
 *
 * At first node n has place n, and place p is the parent of places FAN_OUT * p + 1 and on. A place
 * whose node has left goes to the holder of its first child place that has one. So only the
 * neighbours of a node that leaves get new edges, and no node has more than FAN_OUT children for
 * each level of the tree. */
#pragma once

#include <stdint.h>

/* Visits the node's parent and children. `left` is by node, and not 0 for one that has left;
 * the node's own entry is ignored. */
void shape_neighbours(const uint8_t *left, int node_count, int node,
                      void (*visit)(int neighbour, void *context), void *context);
