/* A transfer is one send or receive. This module does matching, flow control and
 * reassembly for all transports.
 *
 * Eager: a message is sent at once while the sender has credit with the peer. The receiver returns
 * the credit as it consumes messages, and gives more to a peer that runs out (see peer.h).
 *
 * Rendezvous: otherwise the sender sends an RTS (request to send), the receiver answers with a CTS
 * (clear to send) once the receive is posted, and the data follows. Messages from buffers worth
 * registering with a NIC go this way too, as do point-to-point messages too long for the endpoint
 * to keep in order.
 *
 * A message matches a posted receive by its envelope, or else waits in the peer's unexpected queue.
 * Its bytes go straight to their target, reduced on the way. They are staged in a temporary buffer
 * if the message is unexpected, or an earlier operation of the round still uses the target.
 * Within a node, a whole message may instead stay where the transport has it (staged.c). */
#pragma once

#include "core/p2p/peer.h"
#include "core/request.h"

/* Transfers that are posted together for a request, as those of a round are. When `pending` falls
 * to 0, the batch joins the context's `ready` list. */
struct batch {
    struct gcoll_request *request;
    const void *holder; /* of its buffers' memory registrations */
    int pending;
    int staged;     /* receives in the state TRANSFER_STAGED */
    uint64_t round; /* see struct outgoing */
    bool streams;   /* see core/store.h */
    struct transfer *first, **end;
    struct batch *next_ready;
    LIST_ENTRY(batch) others; /* of the request */
};

enum transfer_state {
    TRANSFER_SENDING,      /* with the transport */
    TRANSFER_AWAITING_CTS, /* a send in the peer's `awaiting_cts`: its RTS has gone */
    TRANSFER_POSTED,       /* a receive in the peer's `posted` */
    TRANSFER_RTS_RECEIVED, /* an unexpected message of which only the RTS has come */
    TRANSFER_PARTIAL,      /* in the peer's `partial` */
    TRANSFER_STAGED,       /* whole, and waiting for its receive or for the round's end */
    TRANSFER_DONE,
};

struct transfer {
    struct outgoing message; /* a receive uses the frame's envelope, total and id */
    enum transfer_state state;
    bool receiving;
    uint8_t form; /* of a receive's reduction: see reduce/partial.h */
    struct peer *peer;
    struct batch *batch; /* NULL for an unexpected message or a control frame */
    struct transfer *next_in_batch;
    TAILQ_ENTRY(transfer) queued, waiting, assembling;
    char *target;
    const char *operand;
    char *staging;
    struct ticket ticket; /* if `staging` is the transport's */
    size_t received;
    size_t charged; /* of the sender's credit, for what has come so far */
};

void batch_init(struct batch *batch, struct gcoll_request *request, const void *holder);

/* These add to the batch whatever does not end at once. `rank` is one of the communicator. */
void transfer_send(struct batch *batch, int rank, const struct envelope *envelope, const char *data,
                   size_t bytes);
void transfer_recv(struct batch *batch, int rank, const struct envelope *envelope, char *target,
                   const char *operand, size_t bytes, unsigned form);

/* Once nothing is pending: applies what was staged, in order, and empties the batch. */
void batch_finish(struct batch *batch);

/* Empties the batch. Its buffers are not touched again. */
void batch_cancel(struct batch *batch);

/* Ends the memory registrations of the holder's buffers, which may be unmapped from now on. */
static inline void transfers_deregister(const struct context *context, const void *holder)
{
    /* A forked child would take the registrations from its parent. */
    if (context->internode && context->internode->ops->deregister && !context->forked)
        context->internode->ops->deregister(context->internode, holder);
}

/* Drops the unexpected messages of failed communicators. */
void transfers_drop_failed(struct context *context);

/* For a probe: see transfer_probe.c. True if its message is here already. */
bool probe_start(struct gcoll_request *request, struct batch *batch);

/* Takes any request that is being cancelled. */
void probe_withdraw(struct gcoll_request *request);

/* Tells the peer which call this transfer waits in, in case the peer has made another. */
void transfer_query(const struct transfer *transfer);

static inline bool transfer_is_pending(const struct transfer *transfer)
{
    return transfer->state < TRANSFER_STAGED;
}

/* See struct transport_host. */
void transfer_deliver(const struct transport_host *host, int rank, const struct frame *frame,
                      const char *payload);
void transfer_deliver_whole(const struct transport_host *host, int rank, const struct frame *frame,
                            const char *payload, struct ticket ticket);
char *transfer_target(struct context *context, int rank, const struct frame *frame,
                      struct held_buffer *buffer);
