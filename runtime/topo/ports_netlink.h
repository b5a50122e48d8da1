/* Facts about interfaces that only the kernel's routing socket (rtnetlink) gives: which are tunnels
 * or dummies, which have a traffic shaper, and which have routes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/bounds.h"

enum interface_kind {
    INTERFACE_ORDINARY,
    INTERFACE_TUNNEL,
    INTERFACE_DUMMY
};

struct netlink_facts {
    int count;
    struct interface_facts {
        unsigned index;
        uint32_t shaped_mbps;
        enum interface_kind kind;
        bool routed_ipv4, routed_ipv6;
    } interfaces[MAX_PORTS];
};

/* What cannot be read stays unknown. */
void netlink_facts_read(struct netlink_facts *facts);

/* The rate of a token bucket at the interface's root, or 0. */
uint32_t netlink_shaped_mbps(const struct netlink_facts *facts, unsigned index);

enum interface_kind netlink_kind(const struct netlink_facts *facts, unsigned index);

/* Whether the interface has a route through a gateway, or a route that the site has added. */
bool netlink_is_routed(const struct netlink_facts *facts, int family, unsigned index);
