/* The monitor of a sending flow's streams (proto/stream.h). It keeps a socket under each link: on
 * the link's own rail while that is up, and otherwise on any other. Closing a socket loses nothing,
 * so that is the one remedy for a reset, a stall, a rail that is down and a rail that is back.
 *
 * A sender outlives NCCL's close until all that was sent has arrived. Callers hold net_lock. */
#pragma once

#include "nccl_net/flow.h"
#include "nccl_net/path.h"

struct net_sender {
    struct net_node_user user;
    struct net_node *node;
    struct net_flow *flow;
    uint64_t rails;
    uint16_t port;
    bool connected, closed;
    int64_t active_ms;
    LIST_ENTRY(net_sender) connecting; /* the caller's */
    struct net_sender_link {
        struct net_sender *sender;
        struct net_link *link;
        struct net_dial dial;
        struct stream_monitor monitor;
        int own_rail, rail;
        bool cautious;
        int64_t opened_ms, failing_ms; /* the second is since when it has not worked, or 0 */

        /* Of the present round, in which each rail is dialled once. */
        uint64_t tried;
        bool only_refused, is_last_round;
    } links[];
};

/* Begins to dial the handle's process on the `rails`. The flow prefers the `home` rail, if that is
 * one of them. NULL with errno. */
struct net_sender *net_sender_create(const struct net_handle *handle, struct net_node *node,
                                     uint64_t rails, int home);

/* The sender frees itself and its flow, now or later. */
void net_sender_close(struct net_sender *sender);
