/* The plugin's listeners, which share one TCP port in a process. NCCL holds a listener for every
 * peer and NCCL channel at once, and a port for each would use up a site's range. An incoming
 * connection (a "caller") first sends a greeting, whose key says which listener it is for. */
#pragma once

#include <sys/queue.h>

#include "nccl_net/flow.h"

enum {
    NET_KEY_BYTES = 16
};

/* What a caller sends first. */
struct net_greeting {
    uint8_t key[NET_KEY_BYTES];
    uint8_t rail, link_count;
};

struct net_listener {
    LIST_ENTRY(net_listener) others;
    uint8_t key[NET_KEY_BYTES];
    int expected_links;
    struct net_flow *flow; /* of the links that have come so far */
};

/* Takes the site's range of ports from the environment. */
enum nccl_result net_listener_confine(void);

/* From now on the listener gets the callers that have its key. */
enum nccl_result net_listener_add(struct net_listener *listener, uint16_t *port);
void net_listener_remove(struct net_listener *listener);

/* Serves the callers of all listeners. Gives this one's flow once all its links have come, and else
 * NULL. */
enum nccl_result net_listener_answer(struct net_listener *listener, struct net_flow **flow);
