/* The initial shape of the agents' tree. Nodes are numbered in the order of their lowest ranks. */
#pragma once

enum {
    FAN_OUT = 8
};

static inline int parent_of(int node)
{
    return node > 0 ? (node - 1) / FAN_OUT : -1;
}

static inline int first_child_of(int node)
{
    return node * FAN_OUT + 1;
}
