/* Connection setup for a flow: NCCL's listen, connect and accept calls. Unrelated to gcoll-meet.
 *
 * Listening fills a handle with a random key, a port and the node's addresses, and NCCL carries the
 * handle to the sender. The sender connects on each rail that both nodes have, and sends a hello
 * with the key on each link.
 *
 * NCCL holds a listener for every peer and NCCL channel at once, and a port for each would use up a
 * site's range. So a process's listeners share one port, and the key says which one a link is for.
 */
#pragma once

#include "nccl_net/abi.h"

enum {
    NET_KEY_BYTES = 16
};

/* What the sender sends first on each link. */
struct net_hello {
    uint8_t key[NET_KEY_BYTES];
    uint8_t rail, link_count;
};

enum nccl_result net_listen(int device, void *handle, void **listener);
enum nccl_result net_close_listen(void *listener);

/* These give NULL until the flow is there, and are then called again. */
enum nccl_result net_connect(int device, void *handle, void **flow);
enum nccl_result net_accept(void *listener, void **flow);
