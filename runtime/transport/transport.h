/* The interface between the engine (the "host") and the transports: shared memory, TCP and RDMA.
 *
 * An endpoint carries messages to one peer, cut into fragments that each say where they belong. The
 * receiver always takes what comes, so no message holds up another for long. A transport calls its
 * host only from poll, from a watcher, or when it is given a link; from send, it only asks for a
 * link or rings a doorbell. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "proto/frame.h"

/* A buffer that is worth registering with a NIC, because it stays mapped until its owner, the
 * `holder`, releases it. */
struct held_buffer {
    const void *holder; /* NULL if there is none */
    const char *start;
    size_t bytes;
};

struct outgoing {
    TAILQ_ENTRY(outgoing) queued;
    struct frame frame; /* its offset is how much the transport has taken */
    const char *data;   /* NULL for a frame that has no payload, whatever its total */
    bool ordered;       /* must not overtake other ordered messages */
    bool taken;         /* the transport's, like `writing` */
    int writing;        /* fragments taken and not yet fully written */
    /* Contains `data`. Set only on an endpoint that `lends`, and only for a rendezvous message
     * whose CTS has come. */
    struct held_buffer buffer;
};

TAILQ_HEAD(outgoing_queue, outgoing);

struct endpoint;

struct endpoint_ops {
    /* True if the message has left. Otherwise the host hears of it through `sent`. */
    bool (*send)(struct endpoint *endpoint, struct outgoing *outgoing);
    /* The transport forgets the message and its data. The peer may get a part of it. */
    void (*cancel)(struct endpoint *endpoint, struct outgoing *outgoing);
    /* The host is about to wait for a message from the peer. */
    void (*expect)(struct endpoint *endpoint);
    /* True once all that the peer ever sent has been delivered, and it will send no more. */
    bool (*has_ended)(struct endpoint *endpoint);
};

struct endpoint {
    const struct endpoint_ops *ops;
    int rank;
    size_t max_ordered_bytes; /* a larger message is better sent unordered */
    bool lends;               /* the peer can read a held buffer by RDMA, without a copy */
};

/* The `data.ptr` of everything in the host's epoll set. */
struct watcher {
    void (*ready)(struct watcher *watcher, uint32_t events);
};

struct transport_host {
    /* `payload` is NULL if the bytes are already where `landing` said. */
    void (*deliver)(int rank, const struct frame *frame, const char *payload);
    /* Where the bytes at the frame's offset can be put directly, or NULL. */
    char *(*landing)(int rank, const struct frame *frame);
    void (*sent)(struct outgoing *outgoing);
    /* Messages to or from the rank were lost. */
    void (*broken)(int rank, const char *cause);
    void (*link_wanted)(int rank, int rail);
    /* Wakes the ranks of this node that share the doorbell. */
    void (*ring)(int doorbell);
};
