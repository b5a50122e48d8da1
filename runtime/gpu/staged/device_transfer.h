/* A device transfer: one message of the staged engine between two ranks' device memory.
 *
 * Within a node, the sender copies a large message into a block that it shares by IPC, and sends
 * the block's handle (the `offer`). The receiver copies or reduces from that block, and replies.
 * Any other message is staged through pinned host memory on both sides, as is one whose block
 * cannot be shared or opened. */
#pragma once

#include "gpu/stream_sink.h"

enum device_transfer_state {
    DEVICE_TRANSFER_SHARING,   /* a send is being copied to its shared block */
    DEVICE_TRANSFER_OFFERED,   /* a send waits for the reply to its offer */
    DEVICE_TRANSFER_STAGING,   /* a send is being copied to pinned memory */
    DEVICE_TRANSFER_EXPECTING, /* a receive waits for its offer */
    DEVICE_TRANSFER_ARRIVING,  /* a receive waits for its data */
    DEVICE_TRANSFER_ARRIVED,
    DEVICE_TRANSFER_APPLYING,
    DEVICE_TRANSFER_LEAVING, /* only host messages are left to go */
    DEVICE_TRANSFER_DONE
};

struct device_transfer {
    TAILQ_ENTRY(device_transfer) others;
    const struct sink *sink;
    struct exchange exchange;
    struct host_message_label label; /* without a kind */
    enum device_transfer_state state;
    bool local; /* large and within a node, so it begins with an offer */
    struct gpu_block *shared, *pinned;
    const char *source; /* of a receive */
    struct gpu_handle *event;
    struct batch *first, *reply, *data;
    struct offer {
        uint64_t bytes;
        uint32_t block, offset; /* block 0: the data follows */
        char handle[GPU_HANDLE_BYTES];
    } offer;
    uint8_t accepted;
};

/* NULL without memory. A send's data may be overwritten by whatever is queued next. */
struct device_transfer *device_transfer_begin(const struct sink *sink,
                                              const struct exchange *exchange,
                                              struct host_message_label label);

/* True if the state changed. A receive stops at DEVICE_TRANSFER_ARRIVED unless `may_apply`. */
bool device_transfer_advance(struct device_transfer *transfer, bool may_apply);

/* The transfer's work on the stream must be over. */
void device_transfer_free(struct device_transfer *transfer);
