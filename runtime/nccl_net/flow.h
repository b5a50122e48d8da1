/* A flow is one of NCCL's connections: messages in one direction and in order, over a link on each
 * rail. Sends match receives in the order of posting. Fragments take the home link, on the rail
 * that NCCL has chosen for being near the GPU. While that is behind or down, each goes to the link
 * on which it would arrive first. Nothing blocks, and new data moves only inside these calls.
 *
 * A link is a stream (proto/stream.h), so its socket may be replaced; sender.h says when. The last
 * link stays idle. A process that dies resets each socket with unread data, as a faulty network
 * might, but it ends this one in good order. */
#pragma once

#include <pthread.h>

#include "nccl_net/handshake.h"
#include "nccl_net/rails.h"
#include "transport/tcp/stripe.h"

struct net_fragment {
    uint32_t message, total, offset, length;
};

enum {
    /* No handle has room for as many rails. */
    NET_MAX_LINKS = 32,
    NET_MAX_LOANS = 16
};

enum net_loss {
    NET_LOSS_NONE,
    NET_LOSS_CLOSED,
    NET_LOSS_TIMEOUT,
    NET_LOSS_DESCRIPTORS
};

/* A socket that waits until the reader has finished those before it. */
struct net_successor {
    struct stream_socket socket;
    struct net_successor *next;
};

struct net_link {
    struct stream stream; /* its socket's fd is -1 while it has none */
    struct net_successor *successors;
    int cause;      /* with which a write has failed on this socket */
    bool displaced; /* from its own rail, so that it takes fragments only if no other can */
    struct net_fragment fragment;
    bool busy;    /* with the fragment; a receiver's has then been checked */
    size_t moved; /* of header and payload together */
    struct rail_rate rate;

    /* A ring of the sends whose buffers the stream has borrowed. Those are not done yet. */
    unsigned loans_made, loans_ended;
    bool loans_are_due; /* because the socket has changed; nothing may be written before they end */
    struct net_loan {
        struct stream_loan loan;
        struct net_request *request;
        int64_t made_ns;
    } loans[NET_MAX_LOANS];
};

struct net_request {
    struct net_flow *flow; /* NULL while it is free */
    char *data;
    uint32_t room, total, message;
    uint32_t assigned, moved; /* bytes that links have taken on, and have finished */
    int fragments;            /* that links are busy with, and loans */
    bool begun;
};

struct net_flow {
    bool sends;
    void *owner; /* its sender or listener */
    int home;    /* a link, or -1 */

    pthread_mutex_t lock; /* guards the rest against the monitor */
    enum net_loss loss;
    int loss_cause;
    char peer[NET_HOST_BYTES + 1]; /* the other end's name or address, for errors */
    enum nccl_result failure;      /* as NCCL has been told */
    bool was_posted_to, peer_has_ended;
    int64_t starved_ms, tested_ms; /* for how long a receive has had no socket to wait on */
    uint32_t posted, dispatched;   /* counts of messages */
    unsigned stripes;
    int64_t measured_ns;
    struct stream_pool pool;
    struct net_request requests[NET_MAX_REQUESTS];
    int link_count;
    struct net_link links[];
};

/* Its links have no sockets yet. NULL with errno. */
struct net_flow *net_flow_create(bool sends, int link_count, void *owner);

/* Accepts NULL. Closes the sockets that the links still have. */
void net_flow_destroy(struct net_flow *flow);

/* Makes the socket the next of a receiving link, and sends the reply on it. False if the socket is
 * outdated or has failed, and is still the caller's. */
bool net_flow_take_socket(struct net_flow *flow, int index, struct stream_socket socket,
                          struct iovec reply);

/* Gives NULL while all requests are in use. */
enum nccl_result net_flow_post(struct net_flow *flow, void *data, int size, void **request);
enum nccl_result net_flow_test(void *request, int *done, int *size);

/* The rest is for a flow's sender, which keeps the flow's other users out. */

/* The socket stays the caller's, and its fd may be -1. */
void net_link_set_socket(struct net_link *link, struct stream_socket socket, uint32_t mbps,
                         bool displaced);

/* Whether a send has been posted since the last call, or is still being written. */
bool net_flow_was_used(struct net_flow *flow);

/* Whether a backlog depends on NCCL's buffers, which only posting and testing may read. */
bool net_flow_has_loans(const struct net_flow *flow);

/* Logs the flow's loss, and returns its failure. */
enum nccl_result net_flow_report_loss(struct net_flow *flow);
