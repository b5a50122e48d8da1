/* Private to transfer*.c: helpers for allocation, credit and storing. */
#pragma once

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/p2p/match_queue.h"
#include "core/store.h"

/* The credit that an eager message costs beyond its payload, for the record of an unexpected
 * one. */
enum {
    MESSAGE_COST_BYTES = 256
};

void transfer_sent(struct outgoing *outgoing);

/* The request's buffer that contains these bytes, to be registered. Its `holder` is NULL if the
 * bytes are better copied. */
struct held_buffer buffer_around(const struct batch *batch, const char *start, size_t bytes);

void control_send(struct peer *peer, enum frame_kind kind, const struct frame *about);

/* Handles a CTS: sends the data of the message with this ID. */
void cts_take(struct peer *peer, const struct frame *cts);

/* staged.c */

/* Whether an earlier operation of the round has yet to use what this receive uses. */
bool target_is_busy(const struct transfer *transfer);

/* False without memory. */
bool staging_take(struct transfer *transfer);

/* Gives the staged bytes back. False if their sender had cancelled them. */
bool staging_give(struct transfer *transfer);

/* Copies a message out of the transport, unless it is a loan that has been revoked. */
void staging_copy(struct transfer *transfer);

/* Applies the staged receives whose turn has come. The batch must be kept from becoming ready. */
void staged_apply(struct batch *batch);

static inline struct transfer *transfer_take(struct peer *peer, const struct envelope *envelope,
                                             size_t total)
{
    struct transfer *transfer = peer->context->p2p.spare;

    if (transfer) {
        peer->context->p2p.spare = transfer->next_in_batch;
    } else if ((transfer = malloc(sizeof(*transfer)))) {
        transfer->message.sent = transfer_sent;
    } else {
        failure_for_memory(peer->context);
        return NULL;
    }
    transfer->message.frame = (struct frame){ .envelope = *envelope, .total = total };
    transfer->peer = peer;
    transfer->batch = NULL;
    transfer->staging = NULL;
    transfer->ticket.kind = TICKET_NONE;
    transfer->message.lending = LEND_NOTHING;
    transfer->message.taken = false;
    transfer->message.buffer.holder = NULL;
    transfer->received = transfer->charged = 0;
    return transfer;
}

static inline void transfer_give(struct transfer *transfer)
{
    struct context *context = transfer->peer->context;

    if (transfer->staging)
        staging_give(transfer);
    transfer->next_in_batch = context->p2p.spare;
    context->p2p.spare = transfer;
}

static inline void batch_join(struct batch *batch, struct transfer *transfer)
{
    transfer->batch = batch;
    transfer->next_in_batch = NULL;
    *batch->end = transfer;
    batch->end = &transfer->next_in_batch;
    batch->pending++;
    transfer->peer->context->p2p.remote += transfer->peer->remote;
}

/* For a message that has just become unexpected. */
void probes_notify(struct peer *peer, const struct envelope *envelope);

static inline void batch_count_down(struct batch *batch, struct p2p *p2p)
{
    if (--batch->pending == 0) {
        batch->next_ready = p2p->ready;
        p2p->ready = batch;
    }
}

static inline void transfer_end(struct transfer *transfer)
{
    struct p2p *p2p = &transfer->peer->context->p2p;

    transfer->state = TRANSFER_DONE;
    p2p->remote -= transfer->peer->remote;
    batch_count_down(transfer->batch, p2p);
}

static inline void credit_return(struct peer *peer, size_t cost)
{
    peer->unreturned += cost;
    if (peer->unreturned >= peer_collective_window(peer) / 4) {
        control_send(peer, FRAME_CREDIT, &(struct frame){ .total = peer->unreturned });
        peer->unreturned = 0;
    }
}

/* How much of a receive's target, and of its operand, goes with so many bytes of its message. */
static inline size_t target_bytes(const struct transfer *transfer, size_t bytes)
{
    return form_bytes(transfer->batch->request, transfer->form, FORM_PARTIAL_RESULT, bytes);
}

static inline size_t operand_bytes(const struct transfer *transfer, size_t bytes)
{
    return form_bytes(transfer->batch->request, transfer->form, FORM_PARTIAL_A, bytes);
}

static inline void bytes_apply(const struct transfer *transfer, size_t offset, const char *bytes,
                               size_t length)
{
    if (length > 0)
        store(transfer->batch->request, transfer->batch->streams, transfer->form,
              transfer->target + target_bytes(transfer, offset),
              transfer->operand ? transfer->operand + operand_bytes(transfer, offset) : NULL, bytes,
              length);
}
