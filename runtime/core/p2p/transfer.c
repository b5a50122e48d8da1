/* How a round's transfers end: finished, or cancelled. */
#include "core/p2p/transfer_parts.h"
#include "transport/rdma/fabric.h"

int transfers_remote;
struct transfer *spare_transfers;

static void round_release(struct lane *lane)
{
    for (struct transfer *transfer = lane->round_first, *next; transfer; transfer = next) {
        next = transfer->next_in_round;
        transfer_give(transfer);
    }
    lane->round_first = NULL;
    lane->round_end = &lane->round_first;
}

void transfers_finish(struct lane *lane)
{
    for (const struct transfer *each = lane->round_first; each; each = each->next_in_round)
        if (each->state == TRANSFER_STAGED)
            bytes_apply(each, 0, each->staging, each->message.frame.total);
    round_release(lane);
}

static void send_cancel(struct transfer *transfer)
{
    const struct frame *frame = &transfer->message.frame;
    struct peer *peer = transfer->peer;

    if (frame->kind == FRAME_EAGER && !transfer->message.taken)
        peer->credit +=
            frame->total - frame->offset + (frame->offset == 0 ? MESSAGE_COST_BYTES : 0);
    peer->channel->ops->cancel(peer->channel, &transfer->message);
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
        for (struct transfer *each = TAILQ_FIRST(&peer->early), *next; each; each = next) {
            next = TAILQ_NEXT(each, waiting);
            if (!failure_is_known(each->message.frame.envelope.comm))
                continue;
            TAILQ_REMOVE(&peer->early, each, waiting);
            arrival_drop(each);
            transfer_give(each);
        }
    }
}

void transfers_cancel(struct lane *lane)
{
    if (runtime.fabric)
        fabric_recall(runtime.fabric, lane->request);
    for (struct transfer *each = lane->round_first; each; each = each->next_in_round) {
        struct peer *peer = each->peer;

        if (each->state == TRANSFER_SENDING)
            send_cancel(each);
        else if (each->state == TRANSFER_OFFERED)
            TAILQ_REMOVE(&peer->offered, each, waiting);
        else if (each->state == TRANSFER_POSTED)
            TAILQ_REMOVE(&peer->posted, each, waiting);
        else if (each->state == TRANSFER_PARTIAL)
            arrival_drop(each);
        if (transfer_is_pending(each))
            transfers_remote -= peer->remote;
    }
    round_release(lane);
}
