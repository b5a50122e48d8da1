/* Checks that all ranks have started the same collective on device buffers.
 *
 * NCCL compares nothing, and gcoll's engine sends nothing for an empty block. So beside the data,
 * the ranks hold a dissemination barrier on the host, whose messages carry the call's signature. In
 * a pairwise alltoallv each rank hears from every other instead, with the count of its block. */
#pragma once

#include "core/p2p/host_message.h"

/* What tells a request's host messages apart, in the low bits of a round ID or piece. */
enum host_message_kind {
    HOST_MESSAGE_AGREEMENT,
    HOST_MESSAGE_FIRST, /* a device transfer's data, or its IPC offer */
    HOST_MESSAGE_REPLY,
    HOST_MESSAGE_DATA,
    HOST_MESSAGE_KIND_BITS = 2
};

struct agreement {
    int distance; /* to this round's peers */
    bool pairwise;
    struct batch *sending, *receiving;
    uint32_t order, peer_order; /* how many collectives the rank has started on NCCL before this */
};

/* True once every rank is known to agree. Otherwise it may have failed the communicator. */
bool agreement_advance(struct agreement *agreement, struct gcoll_request *request);

void agreement_release(struct agreement *agreement);
