/* A host message: one send or receive in host memory, on behalf of a request on device buffers. It
 * is a request of its own with its owner's number and signature, so the host engine detects dead
 * peers and mismatched calls as usual. */
#pragma once

#include "core/comm.h"

/* What tells a request's host messages apart, in the low bits of a step or piece. */
enum host_message_kind {
    HOST_MESSAGE_AGREEMENT,
    HOST_MESSAGE_FIRST, /* a device transfer's data, or its IPC offer */
    HOST_MESSAGE_REPLY,
    HOST_MESSAGE_DATA,
    HOST_MESSAGE_KIND_BITS = 2
};

struct host_message_label {
    int rank; /* the peer, in the communicator */
    uint32_t step, piece;
    size_t block_count; /* in an alltoallv, of a block that travels on its own */
};

/* These fail the communicator and give NULL if memory runs out. */
struct gcoll_request *host_message_send(const struct gcoll_request *owner,
                                        struct host_message_label label, const void *data,
                                        size_t bytes);
struct gcoll_request *host_message_recv(const struct gcoll_request *owner,
                                        struct host_message_label label, void *data, size_t bytes);

/* True for NULL. A message also ends when its communicator fails. */
static inline bool host_message_has_ended(const struct gcoll_request *host_message)
{
    return !host_message || !host_message->running;
}

/* Cancels the message if it still runs, and sets the pointer to NULL. Accepts NULL. */
void host_message_free(struct gcoll_request **host_message);
