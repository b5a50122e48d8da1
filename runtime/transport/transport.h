/* The interface between the engine and the transports. The engine calls a transport only through
 * `transport_ops` and `endpoint_ops`, and a transport calls the engine only through its
 * `transport_host`. A rank has one transport for the ranks of its node, and one for all others.
 *
 * An endpoint carries messages to one peer, cut into fragments that each say where they belong. The
 * receiver always takes what comes, so no message holds up another for long. Each fragment arrives
 * exactly once, or else the transport reports the peer as `broken`; once an ordered message is
 * lost, no later one may arrive. Two messages whose `id` is 0 must not be interleaved.
 *
 * A transport calls its host only from `poll`, `arm`, `link_changed` or a watcher; from `send`, it
 * only asks for a link or rings a doorbell. Operations marked as optional may be NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "proto/frame.h"
#include "proto/heap.h"
#include "proto/message.h"
#include "proto/stream.h"
#include "proto/table.h"
#include "util/log.h"

/* A buffer that is worth registering with a NIC, because it stays mapped until its owner, the
 * `holder`, releases it. */
struct held_buffer {
    const void *holder; /* NULL if there is none */
    const char *start;
    size_t bytes;
};

/* How a peer of the same node may read a message straight from the sender's buffer. */
enum lending {
    LEND_NOTHING,
    LEND_HEAP,    /* it maps the buffer */
    LEND_PROCESS, /* the kernel copies it to a target, so the receive must have been posted */
};

/* What the host gives back for a payload that it has been allowed to keep. */
struct ticket {
    enum {
        TICKET_NONE,
        TICKET_COPY,
        TICKET_LOAN, /* the send ends only when this returns */
    } kind;
    int number;
};

struct outgoing {
    TAILQ_ENTRY(outgoing) queued;
    void (*sent)(struct outgoing *outgoing); /* the sender's */
    struct frame frame;                      /* its offset is how much the transport has taken */
    const char *data; /* NULL for a frame that has no payload, whatever its total */
    bool ordered;     /* must not overtake other ordered messages */
    bool taken;       /* the transport's, like `writing` */
    int writing;      /* fragments taken and not yet fully written */
    /* Contains `data`. Set only on an endpoint that `exposes`, and only for a rendezvous message
     * whose CTS has come. */
    struct held_buffer buffer;
    enum lending lending; /* as the endpoint's `lending` gave it */
    /* Unless this is 0, messages that have it in common have the same bytes at the same address. */
    uint64_t round;
};

TAILQ_HEAD(outgoing_queue, outgoing);

struct endpoint {
    const struct endpoint_ops *ops;
    int rank;
    size_t max_ordered_bytes; /* a larger message is better sent unordered */
    bool exposes;             /* the peer can read a held buffer by RDMA, without a copy */
};

struct endpoint_ops {
    /* True if the message has left. Otherwise the transport calls its `sent` later. */
    bool (*send)(struct endpoint *endpoint, struct outgoing *outgoing);
    /* The transport forgets the message and its data. What it has taken, by `taken` and
     * the frame's offset, still arrives, and the sender gets back the credit for the rest. */
    void (*cancel)(struct endpoint *endpoint, struct outgoing *outgoing);
    /* True once all that the peer ever sent has been delivered, and it will send no more. The host
     * asks before each sleep while it waits for the peer, and a transport may rely on that. */
    bool (*has_ended)(struct endpoint *endpoint);

    /* Optional, within a node. Waits about a microsecond for the next fragment. If that is the
     * whole of the eager message with this envelope, gives its payload, which lasts until
     * `consume`. */
    const char *(*peek)(struct endpoint *endpoint, const struct envelope *envelope, size_t bytes);
    void (*consume)(struct endpoint *endpoint);
    /* Optional, within a node: how the message is best lent. LEND_PROCESS only `by_kernel`. */
    enum lending (*lending)(struct endpoint *endpoint, const char *data, size_t bytes,
                            bool by_kernel);
    /* Returns the ticket of a `deliver_whole`. False if the sender has cancelled the message
     * meanwhile, so that what was read of it may be anything. */
    bool (*release)(struct endpoint *endpoint, struct ticket ticket);

    /* Optional. The host is about to wait for a message from the peer. */
    void (*expect)(struct endpoint *endpoint);
    /* Optional. The agent's MESSAGE_LINK, with an `fd` to take over, MESSAGE_LINK_ENDED or
     * MESSAGE_LINK_FAILED. */
    void (*link_changed)(struct endpoint *endpoint, const struct message *message, int fd);
};

struct transport {
    const struct transport_ops *ops;
    const char *name;
    int spin_polls; /* how many idle polls are cheaper than yielding the CPU */
};

struct transport_ops {
    /* Called once for each peer. NULL without memory. */
    struct endpoint *(*connect)(struct transport *transport, int rank);
    /* Sends and delivers some of what is due, and says whether anything moved. `pending` counts the
     * sends and receives with other nodes that have not ended. */
    bool (*poll)(struct transport *transport, int pending);
    /* Prepares for sleep in the host's epoll set. Returns the longest sleep in milliseconds, -1 for
     * any, or 0 if there is something to poll first. */
    int (*arm)(struct transport *transport);

    /* The rest are optional, but for `abandon`. First those within a node: after the sleep; a short
     * wait that ends as soon as a fragment has come. */
    void (*disarm)(struct transport *transport);
    void (*spin)(struct transport *transport);

    /* Between nodes: returns once no NIC stores anything more in the holder's buffers. */
    void (*cancel_reads)(struct transport *transport, const void *holder);
    /* Drops the holder's memory registrations. Its buffers may be unmapped from now on. */
    void (*deregister)(struct transport *transport, const void *holder);
    /* The agent's MESSAGE_RELAY. */
    void (*relayed)(struct transport *transport, const struct message *message);
    /* Required between nodes. Gives up all descriptors, for good. A forked child `closes` them, by
     * system calls alone; otherwise the program has closed them, and their numbers may be in other
     * use. */
    void (*abandon)(struct transport *transport, bool closes);
};

/* The `data.ptr` of everything in the host's epoll set. */
struct watcher {
    void (*ready)(struct watcher *watcher, uint32_t events);
};

struct transport_host {
    struct context *context; /* the engine's, and opaque to transports */
    const struct step_table *table;
    int rank, epoll_fd;
    const struct log *log;
    struct stream_pool stream_pool; /* for TCP to take over; the agent maps it too */
    struct heap *heap;
    uint64_t *fabric_bytes; /* by rail; optional */

    /* `payload` is NULL if the bytes are already where `target` said. */
    void (*deliver)(const struct transport_host *host, int rank, const struct frame *frame,
                    const char *payload);
    /* The same for a whole message, whose payload lasts until the host releases the ticket. */
    void (*deliver_whole)(const struct transport_host *host, int rank, const struct frame *frame,
                          const char *payload, struct ticket ticket);
    /* Where the frame's whole message can be placed directly, or NULL. Given a `buffer`, only a
     * target that is worth registering with a NIC counts. */
    char *(*target)(struct context *context, int rank, const struct frame *frame,
                    struct held_buffer *buffer);
    /* Messages to or from the rank were lost. */
    void (*broken)(struct context *context, int rank, const char *cause);
    /* Sends the agent a message, with a descriptor unless `fd` is -1. */
    void (*tell_agent)(struct context *context, struct message *message, int fd);
    /* Wakes the rank of this node with that local number. */
    void (*ring)(struct context *context, int local);
    /* Runs the watchers that are ready. True if there was one. */
    bool (*poll_watchers)(struct context *context);
};

/* For the step's accounts. The agent counts TCP's bytes itself. */
static inline void host_count_fabric(const struct transport_host *host, int rail, size_t bytes)
{
    if (host->fabric_bytes)
        host->fabric_bytes[rail] += bytes;
}
