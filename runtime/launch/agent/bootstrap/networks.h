/* The agent's answer to MESSAGE_NETWORKS, from which `gcoll check` matches the same rails as the
 * launch did. The node infos of all nodes follow it. */
#pragma once

#include "config/settings.h"
#include "proto/nodeinfo.h"
#include "util/tcp_port.h"

struct networks {
    char release[RELEASE_BYTES]; /* stays first in every release */
    struct settings settings;
    struct port_policy ports;
    uint64_t chosen;   /* the IP rails that any node uses */
    uint64_t filtered; /* those on which a firewall or a VRF stops TCP on most nodes */
};
