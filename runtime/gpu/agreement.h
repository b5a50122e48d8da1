/* Checks that all ranks have started the same collective on device buffers.
 *
 * NCCL compares nothing, and gcoll's engine sends nothing for an empty block. So beside the data,
 * the ranks hold a dissemination barrier on the host, whose messages carry the call's signature. In
 * a pairwise alltoallv each rank hears from every other instead, with the count of its block. */
#pragma once

#include "gpu/host_message.h"

struct agreement {
    int distance; /* to this round's peers */
    struct gcoll_request *sending, *receiving;
    uint32_t order, peer_order; /* how many collectives the rank has started on NCCL before this */
};

/* True once every rank is known to agree. Otherwise it may have failed the communicator. */
bool agreement_advance(struct agreement *agreement, const struct gcoll_request *request);

void agreement_release(struct agreement *agreement);
