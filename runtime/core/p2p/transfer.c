/* Ends transfers: finishes or cancels a batch, and drops the messages of failed communicators. */
#include "core/p2p/transfer_parts.h"

void batch_init(struct batch *batch, struct gcoll_request *request, const void *holder)
{
    *batch = (struct batch){ request, holder, .end = &batch->first };
    LIST_INSERT_HEAD(&request->batches, batch, others);
}

static void batch_empty(struct batch *batch)
{
    for (struct transfer *transfer = batch->first, *next; transfer; transfer = next) {
        next = transfer->next_in_batch;
        transfer_give(transfer);
    }
    batch->staged = 0;
    batch->first = NULL;
    batch->end = &batch->first;
}

void batch_finish(struct batch *batch)
{
    if (batch->staged)
        staged_apply(batch);
    batch_empty(batch);
}

static void send_cancel(struct transfer *transfer)
{
    const struct frame *frame = &transfer->message.frame;
    struct peer *peer = transfer->peer;

    if (frame->kind == FRAME_EAGER && !transfer->message.taken)
        peer->credit +=
            frame->total - frame->offset + (frame->offset == 0 ? MESSAGE_COST_BYTES : 0);
    peer->endpoint->ops->cancel(peer->endpoint, &transfer->message);
}

static void arrival_drop(struct transfer *transfer)
{
    if (transfer->state == TRANSFER_PARTIAL)
        TAILQ_REMOVE(&transfer->peer->partial, transfer, assembling);
    credit_return(transfer->peer, transfer->charged);
}

void transfers_drop_failed(struct context *context)
{
    for (struct peer *peer = context->p2p.peer_list; peer; peer = peer->next) {
        for (struct transfer *each = TAILQ_FIRST(&peer->unexpected.all), *next; each; each = next) {
            next = TAILQ_NEXT(each, queued);
            if (!failure_is_known(context, each->message.frame.envelope.comm))
                continue;
            match_queue_remove(&peer->unexpected, each);
            arrival_drop(each);
            transfer_give(each);
        }
    }
}

void batch_cancel(struct batch *batch)
{
    struct context *context = batch->request->context;

    if (context->internode && context->internode->ops->cancel_reads)
        context->internode->ops->cancel_reads(context->internode, batch->holder);
    for (struct transfer *each = batch->first; each; each = each->next_in_batch) {
        struct peer *peer = each->peer;

        if (each->state == TRANSFER_SENDING)
            send_cancel(each);
        else if (each->state == TRANSFER_AWAITING_CTS)
            match_queue_remove(&peer->awaiting_cts, each);
        else if (each->state == TRANSFER_POSTED)
            match_queue_remove(&peer->posted, each);
        else if (each->state == TRANSFER_PARTIAL)
            arrival_drop(each);
        if (transfer_is_pending(each))
            context->p2p.remote -= peer->remote;
    }
    batch_empty(batch);
}
