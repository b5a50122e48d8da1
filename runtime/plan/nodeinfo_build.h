/* Builds a node's node info, the record that is sent to every other node, from the node's hardware,
 * the placement of its tasks and its network ports. */
#pragma once

#include "placement/placement.h"
#include "topo/ports.h"

struct nodeinfo_facts {
    const char *name;
    int rank_count;
    const uint32_t *ranks;
    const char *warning, *problem; /* may be NULL */
    /* These three are NULL if there is a problem. */
    const struct machine *machine;
    const struct placement *placement;
    const struct port_list *ports;
};

/* The caller frees the result. NULL if memory runs out. */
struct nodeinfo *nodeinfo_build(const struct nodeinfo_facts *facts);
