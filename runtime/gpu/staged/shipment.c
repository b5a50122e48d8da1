#include "gpu/staged/shipment.h"

#include <stdlib.h>
#include <string.h>

#include "core/fault/failure.h"
#include "core/fault/mismatch.h"

/* For less, the reply costs more than two copies over the bus. */
enum {
    MIN_SHARED_BYTES = 64 << 10
};

/* By local rank: those that cannot open this rank's blocks. */
static bool refuses[MAX_LOCAL_TASKS];

static struct gcoll_comm *comm_of(const struct shipment *shipment)
{
    return shipment->walk->request->comm;
}

static int peer_of(const struct shipment *shipment)
{
    return comm_world_rank(comm_of(shipment), shipment->exchange.rank);
}

static bool *refusal_of(const struct shipment *shipment)
{
    return &refuses[table_ranks(runtime.table)[peer_of(shipment)].local];
}

static struct parcel_label label_of(const struct shipment *shipment, enum parcel_kind kind)
{
    struct parcel_label label = shipment->label;

    *(label.step == STEP_POINT_TO_POINT ? &label.piece : &label.step) |= kind;
    return label;
}

static char *block_take(struct shipment *shipment, bool pinned)
{
    struct gpu_block **block = pinned ? &shipment->pinned : &shipment->shared;
    int code = gpu_block_take(exchange_skew(&shipment->exchange) + shipment->exchange.bytes, pinned,
                              block);

    return gpu_check(comm_of(shipment), code, pinned ? "pin memory" : "allocate device memory")
               ? (*block)->memory + exchange_skew(&shipment->exchange)
               : NULL;
}

static void outbound_copy(struct shipment *shipment, char *to, const char *from,
                          enum shipment_state state)
{
    void *stream = shipment->walk->stream;

    shipment->state = state;
    if (to && gpu_check(comm_of(shipment),
                        gpu.driver->copy(to, from, shipment->exchange.bytes, stream), "copy"))
        gpu_mark(comm_of(shipment), &shipment->event, stream);
}

static void offer_send(struct shipment *shipment)
{
    shipment->offer.bytes = shipment->exchange.bytes;
    shipment->first = parcel_send(shipment->walk->request, label_of(shipment, PARCEL_FIRST),
                                  &shipment->offer, sizeof(shipment->offer));
}

static void send_begin(struct shipment *shipment)
{
    char *shared = shipment->local && !*refusal_of(shipment) ? block_take(shipment, false) : NULL;

    if (shared && gpu_block_share(shipment->shared)) {
        shipment->offer.block = shipment->shared->number;
        shipment->offer.offset = (uint32_t)exchange_skew(&shipment->exchange);
        memcpy(shipment->offer.handle, shipment->shared->handle, GPU_HANDLE_BYTES);
        outbound_copy(shipment, shared, shipment->exchange.data, SHIPMENT_SHARING);
        return;
    }
    if (shipment->local) {
        *refusal_of(shipment) |= shared != NULL;
        offer_send(shipment);
    }
    outbound_copy(shipment, block_take(shipment, true), shipment->exchange.data, SHIPMENT_STAGING);
}

static struct parcel_label data_label(const struct shipment *shipment)
{
    return label_of(shipment, shipment->local ? PARCEL_DATA : PARCEL_FIRST);
}

static void data_await(struct shipment *shipment)
{
    char *place = block_take(shipment, true);

    shipment->source = place;
    shipment->state = SHIPMENT_ARRIVING;
    if (place)
        shipment->data = parcel_recv(shipment->walk->request, data_label(shipment), place,
                                     shipment->exchange.bytes);
}

struct shipment *shipment_begin(const struct walk *walk, const struct exchange *exchange,
                                struct parcel_label label)
{
    const struct table_rank *ranks = table_ranks(runtime.table);
    struct shipment *shipment = malloc(sizeof(*shipment));

    if (!shipment) {
        failure_for_memory();
        return NULL;
    }
    *shipment = (struct shipment){ .walk = walk, .exchange = *exchange, .label = label };
    shipment->local = exchange->bytes >= MIN_SHARED_BYTES && peer_of(shipment) != runtime.rank &&
                      ranks[peer_of(shipment)].node == ranks[runtime.rank].node;
    if (exchange->sends) {
        send_begin(shipment);
    } else if (shipment->local) {
        shipment->state = SHIPMENT_EXPECTING;
        shipment->first = parcel_recv(walk->request, label_of(shipment, PARCEL_FIRST),
                                      &shipment->offer, sizeof(shipment->offer));
    } else {
        data_await(shipment);
    }
    return shipment;
}

static void reply_send(struct shipment *shipment)
{
    shipment->reply = parcel_send(shipment->walk->request, label_of(shipment, PARCEL_REPLY),
                                  &shipment->accepted, sizeof(shipment->accepted));
}

static void offer_take(struct shipment *shipment)
{
    const struct gcoll_request *request = shipment->walk->request;
    const struct offer *offer = &shipment->offer;

    if (offer->bytes != shipment->exchange.bytes) {
        mismatch_in_call(request, peer_of(shipment),
                         &(struct envelope){ .number = request->number,
                                             .call = request->signature.call,
                                             .extent = request->signature.extent });
        return;
    }
    char *memory =
        offer->block ? gpu_block_borrow(peer_of(shipment), offer->block, offer->handle) : NULL;

    shipment->accepted = memory != NULL;
    if (memory) {
        shipment->source = memory + offer->offset;
        shipment->state = SHIPMENT_ARRIVED;
        return;
    }
    if (offer->block)
        reply_send(shipment);
    data_await(shipment);
}

static void reply_take(struct shipment *shipment)
{
    shipment->state = SHIPMENT_LEAVING;
    if (shipment->accepted)
        return;
    *refusal_of(shipment) = true;
    outbound_copy(shipment, block_take(shipment, true),
                  shipment->shared->memory + exchange_skew(&shipment->exchange), SHIPMENT_STAGING);
}

static bool is_waiting(const struct shipment *shipment, bool may_apply)
{
    switch (shipment->state) {
    case SHIPMENT_SHARING:
    case SHIPMENT_STAGING:
    case SHIPMENT_APPLYING:
        return !gpu_has_reached(comm_of(shipment), shipment->event);
    case SHIPMENT_ARRIVED:
        return !may_apply;
    case SHIPMENT_DONE:
        return true;
    default:
        return !parcel_has_ended(shipment->first) || !parcel_has_ended(shipment->reply) ||
               !parcel_has_ended(shipment->data);
    }
}

static void step_take(struct shipment *shipment)
{
    const struct gcoll_request *request = shipment->walk->request;

    switch (shipment->state) {
    case SHIPMENT_SHARING:
        offer_send(shipment);
        shipment->reply = parcel_recv(request, label_of(shipment, PARCEL_REPLY),
                                      &shipment->accepted, sizeof(shipment->accepted));
        shipment->state = SHIPMENT_OFFERED;
        break;
    case SHIPMENT_OFFERED:
        reply_take(shipment);
        break;
    case SHIPMENT_STAGING:
        shipment->data = parcel_send(request, data_label(shipment),
                                     shipment->pinned->memory + exchange_skew(&shipment->exchange),
                                     shipment->exchange.bytes);
        shipment->state = SHIPMENT_LEAVING;
        break;
    case SHIPMENT_EXPECTING:
        offer_take(shipment);
        break;
    case SHIPMENT_ARRIVING:
        shipment->state = SHIPMENT_ARRIVED;
        break;
    case SHIPMENT_ARRIVED:
        if (walk_apply(shipment->walk, &shipment->exchange, shipment->source))
            gpu_mark(request->comm, &shipment->event, shipment->walk->stream);
        shipment->state = SHIPMENT_APPLYING;
        break;
    case SHIPMENT_APPLYING:
        if (shipment->accepted)
            reply_send(shipment);
        shipment->state = SHIPMENT_LEAVING;
        break;
    default:
        shipment->state = SHIPMENT_DONE;
        break;
    }
}

bool shipment_advance(struct shipment *shipment, bool may_apply)
{
    bool moved = false;

    for (; !comm_of(shipment)->error && !is_waiting(shipment, may_apply); moved = true)
        step_take(shipment);
    return moved;
}

void shipment_free(struct shipment *shipment)
{
    parcel_free(&shipment->first);
    parcel_free(&shipment->reply);
    parcel_free(&shipment->data);
    gpu_blocks_give(shipment->shared);
    gpu_blocks_give(shipment->pinned);
    gpu_token_give(shipment->event);
    free(shipment);
}
