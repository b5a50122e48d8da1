/* The state machine of a device transfer; device_transfer.h describes the protocol. */
#include "gpu/staged/device_transfer.h"

#include <stdlib.h>
#include <string.h>

#include "core/fault/failure.h"
#include "core/fault/mismatch.h"

/* Below this size, the reply costs more than two copies over the bus. */
enum {
    MIN_SHARED_BYTES = 64 << 10
};

/* By local rank: the peers that cannot open this rank's blocks. */
static bool refuses[MAX_LOCAL_TASKS];

static struct gcoll_comm *comm_of(const struct device_transfer *device_transfer)
{
    return device_transfer->cursor->request->comm;
}

static int peer_of(const struct device_transfer *device_transfer)
{
    return comm_world_rank(comm_of(device_transfer), device_transfer->exchange.rank);
}

static bool *refusal_of(const struct device_transfer *device_transfer)
{
    return &refuses[table_ranks(runtime.table)[peer_of(device_transfer)].local];
}

static struct host_message_label label_of(const struct device_transfer *device_transfer,
                                          enum host_message_kind kind)
{
    struct host_message_label label = device_transfer->label;

    *(label.step == STEP_POINT_TO_POINT ? &label.piece : &label.step) |= kind;
    return label;
}

static char *block_take(struct device_transfer *device_transfer, bool pinned)
{
    struct gpu_block **block = pinned ? &device_transfer->pinned : &device_transfer->shared;
    int code = gpu_block_take(
        exchange_skew(&device_transfer->exchange) + device_transfer->exchange.bytes, pinned, block);

    return gpu_check(comm_of(device_transfer), code,
                     pinned ? "pin memory" : "allocate device memory")
               ? (*block)->memory + exchange_skew(&device_transfer->exchange)
               : NULL;
}

static void outbound_copy(struct device_transfer *device_transfer, char *to, const char *from,
                          enum device_transfer_state state)
{
    void *stream = device_transfer->cursor->stream;

    device_transfer->state = state;
    if (to &&
        gpu_check(comm_of(device_transfer),
                  gpu.driver->copy(to, from, device_transfer->exchange.bytes, stream), "copy"))
        gpu_mark(comm_of(device_transfer), &device_transfer->event, stream);
}

static void offer_send(struct device_transfer *device_transfer)
{
    device_transfer->offer.bytes = device_transfer->exchange.bytes;
    device_transfer->first = host_message_send(
        device_transfer->cursor->request, label_of(device_transfer, HOST_MESSAGE_FIRST),
        &device_transfer->offer, sizeof(device_transfer->offer));
}

static void send_begin(struct device_transfer *device_transfer)
{
    char *shared = device_transfer->local && !*refusal_of(device_transfer)
                       ? block_take(device_transfer, false)
                       : NULL;

    if (shared && gpu_block_share(device_transfer->shared)) {
        device_transfer->offer.block = device_transfer->shared->number;
        device_transfer->offer.offset = (uint32_t)exchange_skew(&device_transfer->exchange);
        memcpy(device_transfer->offer.handle, device_transfer->shared->handle, GPU_HANDLE_BYTES);
        outbound_copy(device_transfer, shared, device_transfer->exchange.data,
                      DEVICE_TRANSFER_SHARING);
        return;
    }
    if (device_transfer->local) {
        *refusal_of(device_transfer) |= shared != NULL;
        offer_send(device_transfer);
    }
    outbound_copy(device_transfer, block_take(device_transfer, true),
                  device_transfer->exchange.data, DEVICE_TRANSFER_STAGING);
}

static struct host_message_label data_label(const struct device_transfer *device_transfer)
{
    return label_of(device_transfer,
                    device_transfer->local ? HOST_MESSAGE_DATA : HOST_MESSAGE_FIRST);
}

static void data_await(struct device_transfer *device_transfer)
{
    char *place = block_take(device_transfer, true);

    device_transfer->source = place;
    device_transfer->state = DEVICE_TRANSFER_ARRIVING;
    if (place)
        device_transfer->data =
            host_message_recv(device_transfer->cursor->request, data_label(device_transfer), place,
                              device_transfer->exchange.bytes);
}

struct device_transfer *device_transfer_begin(const struct cursor *cursor,
                                              const struct exchange *exchange,
                                              struct host_message_label label)
{
    const struct table_rank *ranks = table_ranks(runtime.table);
    struct device_transfer *device_transfer = malloc(sizeof(*device_transfer));

    if (!device_transfer) {
        failure_for_memory();
        return NULL;
    }
    *device_transfer =
        (struct device_transfer){ .cursor = cursor, .exchange = *exchange, .label = label };
    device_transfer->local = exchange->bytes >= MIN_SHARED_BYTES &&
                             peer_of(device_transfer) != runtime.rank &&
                             ranks[peer_of(device_transfer)].node == ranks[runtime.rank].node;
    if (exchange->sends) {
        send_begin(device_transfer);
    } else if (device_transfer->local) {
        device_transfer->state = DEVICE_TRANSFER_EXPECTING;
        device_transfer->first =
            host_message_recv(cursor->request, label_of(device_transfer, HOST_MESSAGE_FIRST),
                              &device_transfer->offer, sizeof(device_transfer->offer));
    } else {
        data_await(device_transfer);
    }
    return device_transfer;
}

static void reply_send(struct device_transfer *device_transfer)
{
    device_transfer->reply = host_message_send(
        device_transfer->cursor->request, label_of(device_transfer, HOST_MESSAGE_REPLY),
        &device_transfer->accepted, sizeof(device_transfer->accepted));
}

static void offer_take(struct device_transfer *device_transfer)
{
    const struct gcoll_request *request = device_transfer->cursor->request;
    const struct offer *offer = &device_transfer->offer;

    if (offer->bytes != device_transfer->exchange.bytes) {
        mismatch_in_call(request, peer_of(device_transfer),
                         &(struct envelope){ .number = request->number,
                                             .call = request->signature.call,
                                             .extent = request->signature.extent });
        return;
    }
    char *memory = offer->block
                       ? gpu_block_borrow(peer_of(device_transfer), offer->block, offer->handle)
                       : NULL;

    device_transfer->accepted = memory != NULL;
    if (memory) {
        device_transfer->source = memory + offer->offset;
        device_transfer->state = DEVICE_TRANSFER_ARRIVED;
        return;
    }
    if (offer->block)
        reply_send(device_transfer);
    data_await(device_transfer);
}

static void reply_take(struct device_transfer *device_transfer)
{
    device_transfer->state = DEVICE_TRANSFER_LEAVING;
    if (device_transfer->accepted)
        return;
    *refusal_of(device_transfer) = true;
    outbound_copy(device_transfer, block_take(device_transfer, true),
                  device_transfer->shared->memory + exchange_skew(&device_transfer->exchange),
                  DEVICE_TRANSFER_STAGING);
}

static bool is_waiting(const struct device_transfer *device_transfer, bool may_apply)
{
    switch (device_transfer->state) {
    case DEVICE_TRANSFER_SHARING:
    case DEVICE_TRANSFER_STAGING:
    case DEVICE_TRANSFER_APPLYING:
        return !gpu_has_reached(comm_of(device_transfer), device_transfer->event);
    case DEVICE_TRANSFER_ARRIVED:
        return !may_apply;
    case DEVICE_TRANSFER_DONE:
        return true;
    default:
        return !host_message_has_ended(device_transfer->first) ||
               !host_message_has_ended(device_transfer->reply) ||
               !host_message_has_ended(device_transfer->data);
    }
}

static void step_take(struct device_transfer *device_transfer)
{
    const struct gcoll_request *request = device_transfer->cursor->request;

    switch (device_transfer->state) {
    case DEVICE_TRANSFER_SHARING:
        offer_send(device_transfer);
        device_transfer->reply =
            host_message_recv(request, label_of(device_transfer, HOST_MESSAGE_REPLY),
                              &device_transfer->accepted, sizeof(device_transfer->accepted));
        device_transfer->state = DEVICE_TRANSFER_OFFERED;
        break;
    case DEVICE_TRANSFER_OFFERED:
        reply_take(device_transfer);
        break;
    case DEVICE_TRANSFER_STAGING:
        device_transfer->data = host_message_send(request, data_label(device_transfer),
                                                  device_transfer->pinned->memory +
                                                      exchange_skew(&device_transfer->exchange),
                                                  device_transfer->exchange.bytes);
        device_transfer->state = DEVICE_TRANSFER_LEAVING;
        break;
    case DEVICE_TRANSFER_EXPECTING:
        offer_take(device_transfer);
        break;
    case DEVICE_TRANSFER_ARRIVING:
        device_transfer->state = DEVICE_TRANSFER_ARRIVED;
        break;
    case DEVICE_TRANSFER_ARRIVED:
        if (cursor_apply(device_transfer->cursor, &device_transfer->exchange,
                         device_transfer->source))
            gpu_mark(request->comm, &device_transfer->event, device_transfer->cursor->stream);
        device_transfer->state = DEVICE_TRANSFER_APPLYING;
        break;
    case DEVICE_TRANSFER_APPLYING:
        if (device_transfer->accepted)
            reply_send(device_transfer);
        device_transfer->state = DEVICE_TRANSFER_LEAVING;
        break;
    default:
        device_transfer->state = DEVICE_TRANSFER_DONE;
        break;
    }
}

bool device_transfer_advance(struct device_transfer *device_transfer, bool may_apply)
{
    bool moved = false;

    for (; !comm_of(device_transfer)->error && !is_waiting(device_transfer, may_apply);
         moved = true)
        step_take(device_transfer);
    return moved;
}

void device_transfer_free(struct device_transfer *device_transfer)
{
    host_message_free(&device_transfer->first);
    host_message_free(&device_transfer->reply);
    host_message_free(&device_transfer->data);
    gpu_blocks_give(device_transfer->shared);
    gpu_blocks_give(device_transfer->pinned);
    gpu_token_give(device_transfer->event);
    free(device_transfer);
}
