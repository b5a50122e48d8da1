/* What only the kernel's routing socket tells: traffic shapers and gateways. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "step/bounds.h"

struct netlink_facts {
    int count;
    struct interface_facts {
        unsigned index;
        uint32_t shaped_mbps;
        bool gateway_ipv4, gateway_ipv6;
    } interfaces[MAX_PORTS];
};

/* What cannot be read stays unknown. */
void netlink_facts_read(struct netlink_facts *facts);

/* The rate of a token bucket at the interface's root, or 0. */
uint32_t netlink_shaped_mbps(const struct netlink_facts *facts, unsigned index);

bool netlink_has_gateway(const struct netlink_facts *facts, int family, unsigned index);
