/* The sender's side of an RDMA read (`rget`), which saves copies. PACKET_RGET tells the
 * peer where a fragment lies; the peer reads it and replies with PACKET_RETURN.
 *
 * Deregistering memory during a read would break the connection. So a cancelled fragment stays
 * readable until the reply, and only its token is cleared, which makes the peer drop the data. */
#include "transport/rdma/fabric_parts.h"

static struct rget *rget_find_free(struct fabric *fabric)
{
    for (int i = 0; i < MAX_RGETS; i++)
        if (!fabric->rgets[i].lane)
            return &fabric->rgets[i];
    return NULL;
}

/* Exposes the next fragment to an RDMA read, and sets its length. False if it must be copied. */
bool rget_offer(struct lane *lane, struct outgoing *outgoing)
{
    struct fabric *fabric = lane->endpoint->fabric;
    struct frame *frame = &outgoing->frame;
    struct rget *rget = lane->endpoint->endpoint.exposes ? rget_find_free(fabric) : NULL;
    struct pin *pin = rget ? pin_get(lane->rail, &outgoing->buffer, REGION_EXPOSED) : NULL;
    size_t left = frame->total - frame->offset;

    if (!pin)
        return false;
    frame->length = left < RGET_BYTES ? (uint32_t)left : RGET_BYTES;
    struct rget_note note = {
        .frame = *frame,
        .address = (uintptr_t)outgoing->data + frame->offset,
        .key = pin_region(pin)->remote_key,
        .token_address = (uintptr_t)&fabric->tokens[rget - fabric->rgets],
        .token_key = lane->rail->token_region->remote_key,
        .token = ++fabric->last_token,
        .index = rget - fabric->rgets,
    };

    fabric->tokens[note.index] = note.token;
    if (!packet_send(lane, PACKET_RGET, &note, sizeof(note), NULL, 0, NULL)) {
        pin_put(pin);
        return false;
    }
    *rget = (struct rget){ lane, outgoing, pin };
    outgoing->writing++;
    lane->rgets++;
    return true;
}

static void rget_end(struct rget *rget)
{
    rget->lane->rgets--;
    pin_put(rget->pin);
    *rget = (struct rget){ 0 };
}

void rget_returned(struct lane *lane, uint64_t index)
{
    struct fabric *fabric = lane->endpoint->fabric;

    if (index < MAX_RGETS && fabric->rgets[index].lane == lane) {
        outgoing_part_left(&fabric->rgets[index].owner);
        rget_end(&fabric->rgets[index]);
    }
}

void rgets_revoke(struct fabric *fabric, const struct outgoing *outgoing)
{
    for (int i = 0; i < MAX_RGETS; i++) {
        if (fabric->rgets[i].owner == outgoing) {
            fabric->rgets[i].owner = NULL;
            fabric->tokens[i] = 0;
        }
    }
    /* The peer must not read the program's next stores and then still find the token valid. */
    atomic_thread_fence(memory_order_seq_cst);
}

/* The lane is disconnected. The messages never left, and wait to be cancelled. */
void rgets_abandon(struct lane *lane)
{
    struct fabric *fabric = lane->endpoint->fabric;

    for (int i = 0; i < MAX_RGETS && lane->rgets > 0; i++)
        if (fabric->rgets[i].lane == lane)
            rget_end(&fabric->rgets[i]);
}
