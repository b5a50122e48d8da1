/* The engine's internal send and receive. A host message is one transfer in host memory on behalf
 * of a running request that has no executors, such as one on device buffers. It bears the request's
 * number and signature, so dead peers and mismatched calls are found as usual. */
#pragma once

#include "core/p2p/transfer.h"

struct host_message_label {
    int rank; /* the peer, in the communicator */
    uint32_t round_id, piece;
    size_t block_count; /* in an alltoallv, of a block that travels on its own */
};

/* These fail the communicator and give NULL if memory runs out. */
struct batch *host_message_send(struct gcoll_request *owner, struct host_message_label label,
                                const void *data, size_t bytes);
struct batch *host_message_recv(struct gcoll_request *owner, struct host_message_label label,
                                void *data, size_t bytes);

/* True for NULL. A message also ends when its communicator fails. */
static inline bool host_message_has_ended(const struct batch *message)
{
    return !message || message->pending == 1 || message->request->comm->error;
}

/* Cancels the message if it still runs, and sets the pointer to NULL. Accepts NULL. */
void host_message_free(struct batch **message);
