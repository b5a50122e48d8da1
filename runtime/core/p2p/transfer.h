/* A transfer is one send or receive of a round. This module does matching, flow control and
 * reassembly for all transports.
 *
 * Eager: a message is sent at once while the sender has credit with the peer. The receiver returns
 * the credit as it consumes messages.
 *
 * Rendezvous: otherwise the sender sends an RTS (request to send), the receiver answers with a CTS
 * (clear to send) once the receive is posted, and the data follows. Messages from buffers worth
 * registering with a NIC go this way too, as do point-to-point messages too long for the endpoint
 * to keep in order.
 *
 * A message matches a posted receive by its envelope, or else waits in the peer's unexpected queue.
 * Its bytes go straight to their target, reduced on the way. They are staged in a temporary buffer
 * if the message is unexpected, or an earlier operation of the round still uses the target. */
#pragma once

#include "core/p2p/peer.h"

struct gcoll_request;
struct executor;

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
    struct executor *executor; /* NULL for an unexpected message or a control frame */
    struct transfer *next_in_round;
    TAILQ_ENTRY(transfer) queued, waiting, assembling;
    char *target;
    const char *operand;
    char *staging;
    size_t received;
    size_t charged; /* of the sender's credit, for what has come so far */
};

/* Transfers with other nodes that have not ended. */
extern int transfers_remote;

/* These add to the executor's round whatever does not end at once. */
void transfer_send(struct executor *executor, struct peer *peer, const struct envelope *envelope,
                   const char *data, size_t bytes);
void transfer_recv(struct executor *executor, struct peer *peer, const struct envelope *envelope,
                   char *target, const char *operand, size_t bytes, unsigned form);

/* Once nothing is pending: applies what was staged, in order, and releases the round. */
void transfers_finish(struct executor *executor);

/* Releases the round. Its buffers are not touched again. */
void transfers_cancel(struct executor *executor);

/* Ends the memory registrations of the request's buffers, which may be unmapped from now on. */
void transfers_release_buffers(const struct gcoll_request *request);

/* Drops the unexpected messages of failed communicators. */
void transfers_drop_failed(void);

/* Tells the peer which call this transfer waits in, in case the peer has made another. */
void transfer_query(const struct transfer *transfer);

static inline bool transfer_is_pending(const struct transfer *transfer)
{
    return transfer->state < TRANSFER_STAGED;
}

/* Callbacks for the transports: see struct transport_host and struct fabric_host. */
void transfer_deliver(int rank, const struct frame *frame, const char *payload);
char *transfer_landing(int rank, const struct frame *frame);
bool transfer_target(int rank, const struct frame *frame, char **target,
                     struct held_buffer *buffer);
void transfer_sent(struct outgoing *outgoing);
