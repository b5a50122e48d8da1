/* One message of the engine between two ranks' device memory.
 *
 * Within a node, the sender copies a large one into a block that it shares by IPC, and offers that.
 * The receiver copies or reduces it from there, and replies. Any other goes through pinned memory
 * on both sides, as does one whose block cannot be shared or opened. */
#pragma once

#include "gpu/parcel.h"
#include "gpu/walk.h"

enum shipment_state {
    SHIPMENT_SHARING,   /* a send is being copied to its shared block */
    SHIPMENT_OFFERED,   /* and waits for the reply */
    SHIPMENT_STAGING,   /* a send is being copied to pinned memory */
    SHIPMENT_EXPECTING, /* a receive waits for its offer */
    SHIPMENT_ARRIVING,  /* or for its data */
    SHIPMENT_ARRIVED,
    SHIPMENT_APPLYING,
    SHIPMENT_LEAVING, /* only parcels are left to go */
    SHIPMENT_DONE
};

struct shipment {
    TAILQ_ENTRY(shipment) others;
    const struct walk *walk;
    struct exchange exchange;
    struct parcel_label label; /* without a kind */
    enum shipment_state state;
    bool local; /* it begins with an offer */
    struct gpu_block *shared, *pinned;
    const char *source; /* of a receive */
    struct gpu_token *event;
    struct gcoll_request *first, *reply, *data;
    struct offer {
        uint64_t bytes;
        uint32_t block, offset; /* block 0: the data follows */
        char handle[GPU_HANDLE_BYTES];
    } offer;
    uint8_t accepted;
};

/* NULL without memory. A send's data may be overwritten by whatever is queued next. */
struct shipment *shipment_begin(const struct walk *walk, const struct exchange *exchange,
                                struct parcel_label label);

/* True if it moved. A receive stops at SHIPMENT_ARRIVED unless it `may_apply`. */
bool shipment_advance(struct shipment *shipment, bool may_apply);

/* Its work on the stream must be over. */
void shipment_free(struct shipment *shipment);
