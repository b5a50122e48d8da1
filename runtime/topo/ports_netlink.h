/* Facts about interfaces that only the kernel's routing socket (rtnetlink) gives: which are tunnels
 * or dummies, which are in a VRF, which have a traffic shaper, and which have routes. */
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
        uint32_t shaped_mbps; /* of a token bucket at the root, or 0 */
        enum interface_kind kind;
        bool in_vrf;
        bool routed_ipv4, routed_ipv6; /* through a gateway, or by a route of the site */
    } interfaces[MAX_PORTS];
};

/* What cannot be read stays unknown. */
void netlink_facts_read(struct netlink_facts *facts);

/* All zero for an interface of which nothing is known. */
const struct interface_facts *netlink_interface(const struct netlink_facts *facts, unsigned index);
