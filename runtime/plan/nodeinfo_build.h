/* From a node's machine, placement and ports to its node info. */
#pragma once

#include "config/settings.h"
#include "placement/placement.h"
#include "topo/ports.h"

struct nodeinfo_facts {
    const char *name;
    int task_count;
    const uint32_t *ranks;
    const char *warning, *problem; /* may be NULL */
    /* These three are NULL if there is a problem. */
    const struct machine *machine;
    const struct placement *placement;
    const struct port_list *ports;
};

/* The caller frees it. NULL without memory. */
struct nodeinfo *nodeinfo_build(const struct nodeinfo_facts *facts);

enum placement_mode placement_mode_of(enum bind_mode bind);
