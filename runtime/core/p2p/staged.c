/* Staged messages: those that have come before their receive, or before an earlier operation of
 * the round has done with their target. They wait in a buffer of the pool, or in the transport.
 * Those that wait for one target are then reduced together, in one pass over it. */
#include <string.h>

#include "core/overlap.h"
#include "core/p2p/transfer_parts.h"

/* So many elements of the target stay in the first cache while all operands go by. */
enum {
    BLOCK_COUNT = 1024
};

static bool target_overlaps(const struct transfer *transfer, const char *start, size_t bytes)
{
    return ranges_overlap(transfer->target, target_bytes(transfer, transfer->message.frame.total),
                          start, bytes);
}

/* Whether the first receive writes what the second uses. */
static bool receive_disturbs(const struct transfer *writer, const struct transfer *other)
{
    size_t bytes = other->message.frame.total;

    return target_overlaps(writer, other->target, target_bytes(other, bytes)) ||
           target_overlaps(writer, other->operand, operand_bytes(other, bytes));
}

bool target_is_busy(const struct transfer *transfer)
{
    for (const struct transfer *earlier = transfer->batch->first; earlier != transfer;
         earlier = earlier->next_in_batch) {
        if (earlier->state == TRANSFER_DONE)
            continue;
        if (earlier->receiving
                ? receive_disturbs(transfer, earlier) || receive_disturbs(earlier, transfer)
                : target_overlaps(transfer, earlier->message.data, earlier->message.frame.total))
            return true;
    }
    return false;
}

bool staging_take(struct transfer *transfer)
{
    transfer->staging = pool_take(&transfer->peer->context->pool, transfer->message.frame.total);
    if (!transfer->staging)
        failure_for_memory(transfer->peer->context);
    return transfer->staging;
}

bool staging_give(struct transfer *transfer)
{
    struct endpoint *endpoint = transfer->peer->endpoint;
    bool is_valid = true;

    if (transfer->ticket.kind == TICKET_NONE)
        pool_give(&transfer->peer->context->pool, transfer->staging, transfer->message.frame.total);
    else
        is_valid = endpoint->ops->release(endpoint, transfer->ticket);
    transfer->staging = NULL;
    transfer->ticket.kind = TICKET_NONE;
    return is_valid;
}

/* The sender's communicator has failed, and the receive waits to be told so. It stays matched to
 * the revoked message, or else it would take the sender's next one with that tag. */
static void receive_reopen(struct transfer *transfer)
{
    transfer->state = TRANSFER_PARTIAL;
    transfer->received = 0;
    transfer->batch->pending++;
    TAILQ_INSERT_TAIL(&transfer->peer->partial, transfer, assembling);
}

void staging_copy(struct transfer *transfer)
{
    struct context *context = transfer->peer->context;
    size_t bytes = transfer->message.frame.total;
    char *copy = pool_take(&context->pool, bytes);

    if (!copy) {
        failure_for_memory(context);
        return;
    }
    memcpy(copy, transfer->staging, bytes);
    if (staging_give(transfer)) {
        transfer->staging = copy;
    } else {
        pool_give(&context->pool, copy, bytes);
        transfer->batch->staged--;
        receive_reopen(transfer);
    }
}

static size_t element_count(const struct transfer *transfer)
{
    return form_count(transfer->batch->request, transfer->form, transfer->message.frame.total);
}

/* Whether the next transfer is a staged operand that goes into this receive's target. */
static bool next_is_operand(const struct transfer *transfer)
{
    const struct transfer *next = transfer->next_in_batch;

    return next && next->state == TRANSFER_STAGED && next->operand == transfer->target &&
           next->target == transfer->target && element_count(next) == element_count(transfer);
}

static void operands_apply(const struct transfer *first, const struct transfer *end)
{
    size_t count = element_count(first);

    /* The engine's own messages need not be whole elements. */
    if (first->next_in_batch == end) {
        bytes_apply(first, 0, first->staging, first->message.frame.total);
        return;
    }
    for (size_t done = 0; done < count; done += BLOCK_COUNT) {
        for (const struct transfer *each = first; each != end; each = each->next_in_batch) {
            size_t width = each->message.frame.total / count;

            bytes_apply(each, done * width, each->staging + done * width,
                        (count - done < BLOCK_COUNT ? count - done : BLOCK_COUNT) * width);
        }
    }
}

void staged_apply(struct batch *batch)
{
    bool expects_more = false;

    for (struct transfer *each = batch->first, *end; each; each = end) {
        const struct transfer *last = each;

        while (each->receiving && each->state != TRANSFER_DONE && next_is_operand(last))
            last = last->next_in_batch;
        end = last->next_in_batch;
        expects_more |= each->receiving && transfer_is_pending(each);
        if (each->state != TRANSFER_STAGED || target_is_busy(each))
            continue;
        operands_apply(each, end);
        for (; each != end; each = each->next_in_batch) {
            batch->staged--;
            each->state = TRANSFER_DONE;
            if (!staging_give(each))
                receive_reopen(each);
        }
    }
    /* What is left waits for a send, perhaps a loan that the peer keeps for the same reason. */
    for (struct transfer *each = batch->first; each && batch->staged && !expects_more;
         each = each->next_in_batch)
        if (each->ticket.kind == TICKET_LOAN)
            staging_copy(each);
}
