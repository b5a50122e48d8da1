/* Which rails lead to which nodes, for all flows of the process and for as long as it lives. A path
 * is one rail between this node and one other. It counts as up until a link or a probe fails on it,
 * and as down until a probe passes. Rails go by their index in net_rails here. */
#pragma once

#include "nccl_net/dial.h"

struct net_path {
    struct net_node *node;
    union socket_address address;
    struct net_dial probe;
    struct net_ticker ticker; /* runs during a probe */
    int64_t due_ms, down_ms;  /* of the next probe; and when it last went down, or 0 */
    int relapses;
    /* Since it went down, a link has opened in its place; before the probe began; on this rail. */
    bool bypassed, bypassed_earlier, passes_small_packets;
};

/* A member of a flow that sends to the node. Its ticker is started when a path goes down. */
struct net_node_user {
    struct net_ticker ticker;
    LIST_ENTRY(net_node_user) others;
};

struct net_node {
    LIST_ENTRY(net_node) others;
    LIST_HEAD(, net_node_user) users;
    char name[NET_HOST_BYTES + 1]; /* an address, until the node has replied */
    uint64_t known, down;          /* rails */
    struct net_path paths[];
};

/* The node that has these addresses on the `rails`, which must not be empty. NULL without memory.
 */
struct net_node *net_node_get(uint64_t rails, const union socket_address *addresses);
void net_node_name(struct net_node *node, const struct net_reply *reply);

/* Probes the path, unless that has just been done. `port` is that of any process there. */
void net_path_check(struct net_node *node, int rail, uint16_t port);
void net_path_fail(struct net_node *node, int rail);

/* A link of the `rail` has opened on the one `taken`, which may be the same. */
void net_path_bypass(struct net_node *node, int rail, int taken);

/* Whether a socket that fails with this errno has found no way to the node. */
static inline bool net_path_is_at_fault(int cause)
{
    return cause == ETIMEDOUT || cause == EHOSTUNREACH || cause == ENETUNREACH ||
           cause == ENETDOWN || cause == EADDRNOTAVAIL || cause == ENODEV;
}
