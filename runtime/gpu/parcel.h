/* One message in host memory, on behalf of a device request. It is a request of its own, with that
 * one's number and signature, so the engine finds dead peers and disagreements as it always does.
 */
#pragma once

#include "core/comm.h"

/* What tells a request's parcels apart, in the low bits of a step or piece. */
enum parcel_kind {
    PARCEL_AGREEMENT,
    PARCEL_FIRST, /* a shipment's data, or an offer */
    PARCEL_REPLY,
    PARCEL_DATA,
    PARCEL_KIND_BITS = 2
};

struct parcel_label {
    int rank; /* the peer, in the communicator */
    uint32_t step, piece;
    size_t block_count; /* in an alltoallv, of a block that travels on its own */
};

/* These fail the communicator and give NULL if memory runs out. */
struct gcoll_request *parcel_send(const struct gcoll_request *owner, struct parcel_label label,
                                  const void *data, size_t bytes);
struct gcoll_request *parcel_recv(const struct gcoll_request *owner, struct parcel_label label,
                                  void *data, size_t bytes);

/* True for NULL. It may have ended because its communicator failed. */
static inline bool parcel_has_ended(const struct gcoll_request *parcel)
{
    return !parcel || !parcel->running;
}

/* Cancels it if need be, and sets it to NULL. Accepts NULL. */
void parcel_free(struct gcoll_request **parcel);
