/* What two processes tell each other before a socket carries a link of a flow.
 *
 * Listening fills a handle with a random key, a port and the node's addresses, and NCCL carries the
 * handle to the sender. Only the sender dials. It sends a hello with the key, and writes to the
 * link only after the reply, so a dial can be given up at any time without loss. */
#pragma once

#include "nccl_net/abi.h"

enum {
    NET_KEY_BYTES = 16,
    NET_ENTRY_HEAD_BYTES = 2,
    NET_HOST_BYTES = 63,
};

struct net_handle {
    uint8_t key[NET_KEY_BYTES];
    uint16_t port;
    /* For each rail its number, a length and that much of its address; then zeros. */
    uint8_t entries[NET_HANDLE_BYTES - NET_KEY_BYTES - 2];
};

_Static_assert(sizeof(struct net_handle) == NET_HANDLE_BYTES, "NCCL has no room for the handle");

/* A probe of a path is a hello without a key, whose refusal shows that the path works. */
struct net_hello {
    uint8_t key[NET_KEY_BYTES];
    uint32_t serial; /* ascends with each dial for the link */
    uint8_t rail, link, link_count, unused;
    uint32_t padding; /* bytes that follow, to fill a packet that a wrong MTU would stop */
};

struct net_reply {
    uint8_t accepted;
    char host[NET_HOST_BYTES]; /* the receiver's name, if it accepts */
};
