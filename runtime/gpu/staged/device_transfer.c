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

static struct gcoll_comm *comm_of(const struct device_transfer *transfer)
{
    return transfer->sink->cursor.request->comm;
}

static int peer_of(const struct device_transfer *transfer)
{
    return comm_world_rank(comm_of(transfer), transfer->exchange.rank);
}

static bool *refusal_of(const struct device_transfer *transfer)
{
    const struct context *context = comm_of(transfer)->context;

    return &gpu_context_of(context)->refuses[table_ranks(context->table)[peer_of(transfer)].local];
}

static struct host_message_label label_of(const struct device_transfer *transfer,
                                          enum host_message_kind kind)
{
    struct host_message_label label = transfer->label;

    *(label.round_id == ROUND_POINT_TO_POINT ? &label.piece : &label.round_id) |= kind;
    return label;
}

static char *block_take(struct device_transfer *transfer, bool pinned)
{
    struct gpu_block **block = pinned ? &transfer->pinned : &transfer->shared;
    int code = gpu_block_take(exchange_skew(&transfer->exchange) + transfer->exchange.bytes, pinned,
                              block);

    return gpu_check(comm_of(transfer), code, pinned ? "pin memory" : "allocate device memory")
               ? (*block)->memory + exchange_skew(&transfer->exchange)
               : NULL;
}

static void outbound_copy(struct device_transfer *transfer, char *to, const char *from,
                          enum device_transfer_state state)
{
    struct gpu_stream stream = transfer->sink->stream;

    transfer->state = state;
    if (to && gpu_copy(comm_of(transfer), to, from, transfer->exchange.bytes, stream))
        gpu_mark(comm_of(transfer), &transfer->event, stream);
}

static void offer_send(struct device_transfer *transfer)
{
    transfer->offer.bytes = transfer->exchange.bytes;
    transfer->first =
        host_message_send(transfer->sink->cursor.request, label_of(transfer, HOST_MESSAGE_FIRST),
                          &transfer->offer, sizeof(transfer->offer));
}

static void send_begin(struct device_transfer *transfer)
{
    char *shared = transfer->local && !*refusal_of(transfer) ? block_take(transfer, false) : NULL;

    if (shared && gpu_block_share(transfer->shared)) {
        transfer->offer.block = transfer->shared->number;
        transfer->offer.offset = (uint32_t)exchange_skew(&transfer->exchange);
        memcpy(transfer->offer.handle, transfer->shared->handle, GPU_HANDLE_BYTES);
        outbound_copy(transfer, shared, transfer->exchange.data, DEVICE_TRANSFER_SHARING);
        return;
    }
    if (transfer->local) {
        *refusal_of(transfer) |= shared != NULL;
        offer_send(transfer);
    }
    outbound_copy(transfer, block_take(transfer, true), transfer->exchange.data,
                  DEVICE_TRANSFER_STAGING);
}

static struct host_message_label data_label(const struct device_transfer *transfer)
{
    return label_of(transfer, transfer->local ? HOST_MESSAGE_DATA : HOST_MESSAGE_FIRST);
}

static void data_await(struct device_transfer *transfer)
{
    char *place = block_take(transfer, true);

    transfer->source = place;
    transfer->state = DEVICE_TRANSFER_ARRIVING;
    if (place)
        transfer->data = host_message_recv(transfer->sink->cursor.request, data_label(transfer),
                                           place, transfer->exchange.bytes);
}

struct device_transfer *device_transfer_begin(const struct sink *sink,
                                              const struct exchange *exchange,
                                              struct host_message_label label)
{
    struct context *context = sink->cursor.request->context;
    const struct table_rank *ranks = table_ranks(context->table);
    struct device_transfer *transfer = malloc(sizeof(*transfer));

    if (!transfer) {
        failure_for_memory(context);
        return NULL;
    }
    *transfer = (struct device_transfer){ .sink = sink, .exchange = *exchange, .label = label };
    transfer->local = exchange->bytes >= MIN_SHARED_BYTES && peer_of(transfer) != context->rank &&
                      ranks[peer_of(transfer)].node == ranks[context->rank].node;
    if (exchange->sends) {
        send_begin(transfer);
    } else if (transfer->local) {
        transfer->state = DEVICE_TRANSFER_EXPECTING;
        transfer->first =
            host_message_recv(sink->cursor.request, label_of(transfer, HOST_MESSAGE_FIRST),
                              &transfer->offer, sizeof(transfer->offer));
    } else {
        data_await(transfer);
    }
    return transfer;
}

static void reply_send(struct device_transfer *transfer)
{
    transfer->reply =
        host_message_send(transfer->sink->cursor.request, label_of(transfer, HOST_MESSAGE_REPLY),
                          &transfer->accepted, sizeof(transfer->accepted));
}

static void offer_take(struct device_transfer *transfer)
{
    struct gcoll_request *request = transfer->sink->cursor.request;
    const struct offer *offer = &transfer->offer;

    if (offer->bytes != transfer->exchange.bytes) {
        struct envelope envelope = request_envelope(request, 0, 0, 0);

        mismatch_in_call(request, peer_of(transfer), &envelope);
        return;
    }
    char *memory =
        offer->block ? gpu_block_import(peer_of(transfer), offer->block, offer->handle) : NULL;

    transfer->accepted = memory != NULL;
    if (memory) {
        transfer->source = memory + offer->offset;
        transfer->state = DEVICE_TRANSFER_ARRIVED;
        return;
    }
    if (offer->block)
        reply_send(transfer);
    data_await(transfer);
}

static void reply_take(struct device_transfer *transfer)
{
    transfer->state = DEVICE_TRANSFER_LEAVING;
    if (transfer->accepted)
        return;
    *refusal_of(transfer) = true;
    outbound_copy(transfer, block_take(transfer, true),
                  transfer->shared->memory + exchange_skew(&transfer->exchange),
                  DEVICE_TRANSFER_STAGING);
}

static bool is_waiting(const struct device_transfer *transfer, bool may_apply)
{
    switch (transfer->state) {
    case DEVICE_TRANSFER_SHARING:
    case DEVICE_TRANSFER_STAGING:
    case DEVICE_TRANSFER_APPLYING:
        return !gpu_has_reached(comm_of(transfer), transfer->event);
    case DEVICE_TRANSFER_ARRIVED:
        return !may_apply;
    case DEVICE_TRANSFER_DONE:
        return true;
    default:
        return !host_message_has_ended(transfer->first) ||
               !host_message_has_ended(transfer->reply) || !host_message_has_ended(transfer->data);
    }
}

static void step_take(struct device_transfer *transfer)
{
    struct gcoll_request *request = transfer->sink->cursor.request;

    switch (transfer->state) {
    case DEVICE_TRANSFER_SHARING:
        offer_send(transfer);
        transfer->reply = host_message_recv(request, label_of(transfer, HOST_MESSAGE_REPLY),
                                            &transfer->accepted, sizeof(transfer->accepted));
        transfer->state = DEVICE_TRANSFER_OFFERED;
        break;
    case DEVICE_TRANSFER_OFFERED:
        reply_take(transfer);
        break;
    case DEVICE_TRANSFER_STAGING:
        transfer->data =
            host_message_send(request, data_label(transfer),
                              transfer->pinned->memory + exchange_skew(&transfer->exchange),
                              transfer->exchange.bytes);
        transfer->state = DEVICE_TRANSFER_LEAVING;
        break;
    case DEVICE_TRANSFER_EXPECTING:
        offer_take(transfer);
        break;
    case DEVICE_TRANSFER_ARRIVING:
        transfer->state = DEVICE_TRANSFER_ARRIVED;
        break;
    case DEVICE_TRANSFER_ARRIVED:
        if (sink_apply(transfer->sink, &transfer->exchange, transfer->source))
            gpu_mark(request->comm, &transfer->event, transfer->sink->stream);
        transfer->state = DEVICE_TRANSFER_APPLYING;
        break;
    case DEVICE_TRANSFER_APPLYING:
        if (transfer->accepted)
            reply_send(transfer);
        transfer->state = DEVICE_TRANSFER_LEAVING;
        break;
    default:
        transfer->state = DEVICE_TRANSFER_DONE;
        break;
    }
}

bool device_transfer_advance(struct device_transfer *transfer, bool may_apply)
{
    bool moved = false;

    for (; !comm_of(transfer)->error && !is_waiting(transfer, may_apply); moved = true)
        step_take(transfer);
    return moved;
}

void device_transfer_free(struct device_transfer *transfer)
{
    host_message_free(&transfer->first);
    host_message_free(&transfer->reply);
    host_message_free(&transfer->data);
    gpu_blocks_give(transfer->shared);
    gpu_blocks_give(transfer->pinned);
    gpu_handle_give(transfer->event);
    free(transfer);
}
