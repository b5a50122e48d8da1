/* Private to transfer*.c: the protocol's kinds of frame, and helpers for allocation and credit. */
#pragma once

#include <stdlib.h>

#include "core/executor.h"
#include "core/fault/failure.h"
#include "core/p2p/match_queue.h"
#include "util/pool.h"

enum frame_kind {
    FRAME_EAGER,
    FRAME_RTS,
    FRAME_CTS,
    FRAME_DATA,
    FRAME_CREDIT,
    FRAME_QUERY
};

/* The credit that an eager message costs beyond its payload, for the record of an unexpected
 * one. */
enum {
    MESSAGE_COST_BYTES = 256
};

extern struct transfer *spare_transfers;

/* The request's buffer that contains these bytes, to be registered. Its `holder` is NULL if the
 * bytes are better copied. */
struct held_buffer buffer_around(const struct gcoll_request *request, const char *start,
                                 size_t bytes);

void control_send(struct peer *peer, enum frame_kind kind, const struct frame *about);

/* Handles a CTS: sends the data of the message with this ID. */
void cts_take(struct peer *peer, const struct frame *cts);

static inline struct transfer *transfer_take(struct peer *peer, const struct envelope *envelope,
                                             size_t total)
{
    struct transfer *transfer = spare_transfers;

    if (transfer) {
        spare_transfers = transfer->next_in_round;
    } else if (!(transfer = malloc(sizeof(*transfer)))) {
        failure_for_memory();
        return NULL;
    }
    transfer->message.frame = (struct frame){ .envelope = *envelope, .total = total };
    transfer->peer = peer;
    transfer->executor = NULL;
    transfer->staging = NULL;
    transfer->message.taken = false;
    transfer->message.buffer.holder = NULL;
    transfer->received = transfer->charged = 0;
    return transfer;
}

static inline void transfer_give(struct transfer *transfer)
{
    if (transfer->staging)
        pool_give(transfer->staging, transfer->message.frame.total);
    transfer->next_in_round = spare_transfers;
    spare_transfers = transfer;
}

static inline void round_join(struct executor *executor, struct transfer *transfer)
{
    transfer->executor = executor;
    transfer->next_in_round = NULL;
    *executor->round_end = transfer;
    executor->round_end = &transfer->next_in_round;
    executor->pending++;
    transfers_remote += transfer->peer->remote;
}

static inline void transfer_settle(struct transfer *transfer, enum transfer_state state)
{
    transfer->state = state;
    transfers_remote -= transfer->peer->remote;
    executor_transfer_ended(transfer->executor);
}

static inline void credit_return(struct peer *peer, size_t cost)
{
    peer->owed += cost;
    if (peer->owed >= peer->window / 4) {
        control_send(peer, FRAME_CREDIT, &(struct frame){ .total = peer->owed });
        peer->owed = 0;
    }
}

/* How much of a receive's target, and of its operand, goes with so many bytes of its message. */
static inline size_t target_bytes(const struct transfer *transfer, size_t bytes)
{
    return form_bytes(transfer->executor->request, transfer->form, FORM_PARTIAL_RESULT, bytes);
}

static inline size_t operand_bytes(const struct transfer *transfer, size_t bytes)
{
    return form_bytes(transfer->executor->request, transfer->form, FORM_PARTIAL_A, bytes);
}

static inline void bytes_apply(const struct transfer *transfer, size_t offset, const char *bytes,
                               size_t length)
{
    if (length > 0)
        executor_apply(
            transfer->executor, transfer->form, transfer->target + target_bytes(transfer, offset),
            transfer->operand ? transfer->operand + operand_bytes(transfer, offset) : NULL, bytes,
            length);
}
