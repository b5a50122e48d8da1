/* Ends transfers: finishes or cancels a round, and drops the messages of failed communicators. */
#include "core/p2p/transfer_parts.h"
#include "transport/rdma/fabric.h"

int transfers_remote;
struct transfer *spare_transfers;

static void round_release(struct executor *executor)
{
    for (struct transfer *transfer = executor->round_first, *next; transfer; transfer = next) {
        next = transfer->next_in_round;
        transfer_give(transfer);
    }
    executor->round_first = NULL;
    executor->round_end = &executor->round_first;
}

void transfers_finish(struct executor *executor)
{
    for (const struct transfer *each = executor->round_first; each; each = each->next_in_round)
        if (each->state == TRANSFER_STAGED)
            bytes_apply(each, 0, each->staging, each->message.frame.total);
    round_release(executor);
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

void transfers_drop_failed(void)
{
    for (struct peer *peer = peer_list; peer; peer = peer->next) {
        for (struct transfer *each = TAILQ_FIRST(&peer->unexpected.all), *next; each; each = next) {
            next = TAILQ_NEXT(each, queued);
            if (!failure_is_known(each->message.frame.envelope.comm))
                continue;
            match_queue_remove(&peer->unexpected, each);
            arrival_drop(each);
            transfer_give(each);
        }
    }
}

void transfers_cancel(struct executor *executor)
{
    if (runtime.fabric)
        fabric_rget_cancel(runtime.fabric, executor->request);
    for (struct transfer *each = executor->round_first; each; each = each->next_in_round) {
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
            transfers_remote -= peer->remote;
    }
    round_release(executor);
}
