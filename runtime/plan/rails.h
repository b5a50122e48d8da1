/* Rails: networks that join the step's nodes, with at most one port on each node. These are pure
 * functions of the node infos and the probe results, so that every node comes to the same result.
 *
 * Rails are found in three stages. rails_match() groups the ports into candidate rails. The agents
 * then probe the candidates, and record what fails in `silent`, `unreached` and `lossy`. Last,
 * rails_choose() keeps the best of those that work. A set of rails is a uint64_t with a bit for
 * each rail. */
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
    bool primary; /* made of Slurm's node addresses, where no one network holds them all */
    int slot;     /* which of each node's physical links in the network */
    /* Two nodes may be cabled crosswise. A crossed rail has another slot on one of them, and counts
     * only if none of the rails that it stands `instead_of` works. */
    bool crossed;
    int crossed_node, crossed_slot;
    uint64_t instead_of;
    int node_count;
    uint32_t mbps;
};

struct rails {
    const struct node_map *node_map;
    int count, surplus;           /* `surplus` candidates did not fit in `rails` */
    struct rail rails[MAX_RAILS]; /* the preferred first */
    uint8_t *ports;     /* [node * count + rail]: an index into the node info's, or NO_PORT */
    uint64_t *present;  /* by node */
    uint64_t *silent;   /* by node: rails that probing found not to work */
    uint64_t *filtered; /* by node: silent rails on which only a firewall or a VRF stops TCP */
    uint64_t *unreached[RING_SIDES]; /* by node: rails that work, but not to that neighbour */
    uint64_t *lossy; /* by node: rails that carry small packets, but lose those of full size */
    uint64_t *lossy_to[RING_SIDES]; /* by node: rails that are lossy towards that neighbour */
    uint64_t unproved; /* rails on which an ordinary socket, as other libraries open, may fail */
    uint64_t *split;   /* by node, after choosing: rails that do not join all their nodes */
    /* By node, after choosing: the rails to use, and those plus any slow ones that are needed. */
    uint64_t *chosen, *allowed;
    uint64_t
        *rdma; /* by node, after transport_choose(): the rails of the step's best RDMA medium */
    /* By node and port: another node has its address or, on a fabric, manages its own subnet too.
     */
    bool (*duplicate)[MAX_PORTS];
};

int rails_match(struct rails *rails, const struct node_map *node_map, enum rail_class class,
                struct error *error);

/* Accepts zeroed rails, and those whose matching failed. */
void rails_destroy(struct rails *rails);

/* Finds two of `count` sets that have nothing in common. */
bool sets_are_apart(int count, const uint64_t *sets, int pair[2]);

/* Fails, naming two nodes, unless every two have one of `sets` in common. */
int rails_check_joined(const struct rails *rails, const uint64_t *sets, struct error *error);

/* The nearest node on that side that has the rail. */
int rail_neighbour(const struct rails *rails, int rail, int node, enum ring_side side);

/* Fills in `chosen` and `allowed`. */
void rails_choose(struct rails *rails);

/* The same choice `among` some rails of each node, or all that work if it is NULL. With `rdma`, a
 * few slower ports beside many fast ones are left out even on nodes without GPUs. */
void rails_select(const struct rails *rails, const uint64_t *among, bool rdma, uint64_t *chosen,
                  uint64_t *allowed);

/* The highest speed that the node's ports on these rails state, or 0. */
uint32_t rails_fastest(const struct rails *rails, int node, uint64_t set);

/* After choosing: the rails that other libraries can use on every node, the preferred first. Such a
 * library is given either one node's address, or else each node's name for the interface. */
uint64_t rails_for_address(const struct rails *rails);
uint64_t rails_for_names(const struct rails *rails);

/* NULL if the node has no port that is marked PORT_PRIMARY. */
const struct nodeinfo_port *nodeinfo_primary_port(const struct nodeinfo *nodeinfo);

/* Gives each task of the node its nearest rails `among` these, spread evenly over the tasks.
 * Not for several threads at once. */
void rails_share(const struct rails *rails, int node, uint64_t among, uint64_t *by_task);

/* PORT_USABLE if the port is in use, else why not. The port must be of the rails' class. */
enum port_state rails_port_state(const struct rails *rails, int node, int port);

/* Why a port in that state is not used, as in "it is down". */
const char *port_state_reason(enum port_state state);

static inline const struct nodeinfo_port *rail_port(const struct rails *rails, int node, int rail)
{
    return &nodeinfo_ports(
        rails->node_map->nodeinfos[node])[rails->ports[node * rails->count + rail]];
}

static inline uint64_t rails_working(const struct rails *rails, int node)
{
    return rails->present[node] & ~rails->silent[node];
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
