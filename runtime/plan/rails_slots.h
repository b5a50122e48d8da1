/* Private to rail matching: which of one node's ports in a network pairs with which of another's.
 * Each physical link gets a slot, and the links in one slot form a rail. */
#pragma once

#include "plan/rails.h"

/* Compared as bytes. */
struct network {
    uint8_t family, routed, prefix, kind;
    /* Where addresses do not tell networks apart: the speed of a routed network, or the LID of a
     * fabric's subnet manager. */
    uint32_t mark;
    struct address address;
};

struct entry {
    struct network network;
    const struct nodeinfo_port *port;
    uint64_t position; /* see port_position() */
    int node;
    int index; /* of the port, in the node info */
    int slot;  /* -1 for a port that is not usable, and for a further address of one link */
};

enum {
    /* The low bits of a position, which tell the functions and ports of one adapter apart. */
    POSITION_ADAPTER_SHIFT = 12
};

/* A number that ascends with the port's PCI address, and then with its link among those of its
 * class there. It is 0 without a PCI address. */
uint64_t port_position(const struct nodeinfo *nodeinfo, int index);

/* Numbers one network's entries, which are sorted by node and then by speed, and returns the number
 * of slots. `scratch` has a word for each node. */
int slots_number(const struct node_map *node_map, struct entry *first, struct entry *end,
                 uint64_t *scratch);
