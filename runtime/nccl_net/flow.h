/* A flow is one of NCCL's connections: messages in one direction and in order, striped over a link
 * on each rail. Sends match receives in the order of posting. Each fragment goes to the link on
 * which it would arrive first. Nothing blocks, and data moves only inside these calls. */
#pragma once

#include "nccl_net/rails.h"
#include "transport/tcp/stripe.h"

struct net_fragment {
    uint32_t message, total, offset, length;
};

struct net_link {
    const struct net_rail *rail;
    int fd; /* -1 once the peer has closed it */
    struct stream stream;
    struct net_fragment fragment;
    bool busy;    /* with the fragment; a receiver's has then been checked */
    size_t moved; /* of header and payload together */
    struct rail_rate rate;
};

struct net_request {
    struct net_flow *flow; /* NULL while it is free */
    char *data;
    uint32_t room, total;
    uint32_t assigned, moved; /* bytes that links have taken on, and have finished */
    int fragments;            /* that links are busy with */
    bool begun;
};

struct net_flow {
    bool sends;
    enum nccl_result failure;
    uint32_t posted, dispatched; /* counts of messages */
    unsigned stripes;
    int64_t measured_ns;
    struct stream_pool pool;
    struct net_request requests[NET_MAX_REQUESTS];
    int link_count;
    struct net_link links[];
};

/* With room for a link on each rail. NULL without memory. */
struct net_flow *net_flow_create(bool sends);
void net_flow_add(struct net_flow *flow, const struct net_rail *rail, int fd);
bool net_flow_has(const struct net_flow *flow, const struct net_rail *rail);

/* Accepts NULL. */
void net_flow_destroy(struct net_flow *flow);

/* Gives NULL while all requests are in use. */
enum nccl_result net_flow_post(struct net_flow *flow, void *data, int size, void **request);
enum nccl_result net_flow_test(void *request, int *done, int *size);
