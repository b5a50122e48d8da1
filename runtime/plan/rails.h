/* Rails: networks that join the step's nodes, with at most one port on each node. Pure functions of
 * the node infos, so that every node comes to the same result.
 *
 * Matching gives candidates, the agents find out which of them work, and choosing keeps the best.
 */
#pragma once

#include "plan/node_map.h"

#define REASON_UNADDRESSED "it has no address"

enum {
    NO_PORT = 255
};

enum rail_class {
    RAILS_IP,
    RAILS_FABRIC
};

/* A rail's nodes form a ring, in which each probes its neighbours. */
enum ring_side {
    RING_NEXT,
    RING_PREVIOUS,
    RING_SIDES
};

struct rail {
    struct address network;
    uint8_t family, prefix, kind;
    bool routed;     /* joins different subnets through gateways */
    bool link_local; /* uses the ports' IPv6 link-local addresses, because they share a subnet */
    bool speed_stated;
    bool tunnel;
    bool primary; /* of the addresses that Slurm uses, where no network holds them all */
    int slot;     /* which of each node's links in the network */
    int node_count;
    uint32_t mbps;
};

struct rails {
    const struct node_map *node_map;
    int count, surplus;           /* the second did not fit */
    struct rail rails[MAX_RAILS]; /* the preferred first */
    uint8_t *ports;    /* [node * count + rail]: an index into the node info's, or NO_PORT */
    uint64_t *present; /* by node */
    uint64_t *silent;  /* by node: what probing found not to work */
    uint64_t *unreached[RING_SIDES]; /* by node: what works, but not to that neighbour */
    uint64_t *lossy; /* by node: what carries small packets, but loses those of full size */
    uint64_t *lossy_to[RING_SIDES]; /* by node: what does so towards that neighbour */
    uint64_t unproved; /* what an ordinary socket, as other libraries open them, may fail on */
    uint64_t *split;   /* by node, after choosing: what does not join all the nodes that have it */
    /* By node, after choosing: the rails to use, and those plus any slow ones that are needed. */
    uint64_t *chosen, *allowed;
    size_t *first_port; /* by node, an index into `duplicate` */
    bool *duplicate;
};

int rails_match(struct rails *rails, const struct node_map *node_map, enum rail_class class,
                struct error *error);

/* Accepts zeroed rails, and those whose matching failed. */
void rails_destroy(struct rails *rails);

/* Finds two nodes that have none of `sets` in common. */
bool rails_pair_is_apart(const struct rails *rails, const uint64_t *sets, int pair[2]);

/* Fails, naming two nodes, unless every two have one of `sets` in common. */
int rails_check_joined(const struct rails *rails, const uint64_t *sets, struct error *error);

/* The nearest node on that side that has the rail. */
int rail_neighbour(const struct rails *rails, int rail, int node, enum ring_side side);

/* Fills in `chosen` and `allowed`. */
void rails_choose(struct rails *rails);

/* After choosing: what other libraries can use on every node, the preferred first. They are given
 * either one node's address, or else each node's name for the interface. */
uint64_t rails_for_address(const struct rails *rails);
uint64_t rails_for_names(const struct rails *rails);

/* NULL if the node has no port that is marked PORT_PRIMARY. */
const struct nodeinfo_port *nodeinfo_primary_port(const struct nodeinfo *nodeinfo);

/* Each of the node's tasks' nearest rails, spread evenly. */
int rails_share(const struct rails *rails, int node, uint64_t *by_task, struct error *error);

/* PORT_USABLE if it is in use, else why not. For a port of the rails' class. */
enum port_state rails_port_state(const struct rails *rails, int node, int port);

/* Why a port in that state is not used, as in "it is down". */
const char *port_state_reason(enum port_state state);

static inline const struct nodeinfo_port *rail_port(const struct rails *rails, int node, int rail)
{
    return &nodeinfo_ports(
        rails->node_map->nodeinfos[node])[rails->ports[node * rails->count + rail]];
}

static inline enum rail_class port_class(const struct nodeinfo_port *port)
{
    return port->family == PORT_FABRIC ? RAILS_FABRIC : RAILS_IP;
}

/* Most virtual NICs state no speed. */
static inline uint32_t port_mbps(const struct nodeinfo_port *port)
{
    return port->mbps ? port->mbps : 10000;
}
