/* The sender's side of an RDMA read (`rget`), which saves copies. PACKET_RGET tells the
 * peer where a fragment lies; the peer reads it and replies with PACKET_RETURN. If the lane
 * fails first, the reply says so, and the fragment is copied instead.
 *
 * Deregistering memory during a read would break the connection. So a cancelled fragment stays
 * readable until the reply, and only its token is cleared, which makes the peer drop the data. */
#include "transport/rdma/fabric_parts.h"

static struct rget *rget_find_free(struct fabric *fabric)
{
    for (int i = 0; i < MAX_RGETS; i++)
        if (!fabric->rgets[i].sequence)
            return &fabric->rgets[i];
    return NULL;
}

/* Exposes the next fragment to an RDMA read, and sets its length. False if it must be copied. */
bool rget_offer(struct sequence *sequence, struct outgoing *outgoing)
{
    struct fabric *fabric = sequence->endpoint->fabric;
    struct rail *rail = sequence->lane->connection->rail;
    struct frame *frame = &outgoing->frame;
    struct rget *rget = sequence->lane->reads ? rget_find_free(fabric) : NULL;
    struct pin *pin = rget ? pin_get(rail, &outgoing->buffer, REGION_EXPOSED) : NULL;
    size_t left = frame->total - frame->offset;

    if (!pin)
        return false;
    frame->length = left < RGET_BYTES ? (uint32_t)left : RGET_BYTES;
    struct rget_note note = {
        .frame = *frame,
        .address = (uintptr_t)outgoing->data + frame->offset,
        .key = pin_region(pin)->remote_key,
        .token_address = (uintptr_t)&fabric->tokens[rget - fabric->rgets],
        .token_key = rail->token_region->remote_key,
        .token = ++fabric->last_token,
        .index = rget - fabric->rgets,
        .lane = sequence->lane - sequence->endpoint->lanes,
    };

    fabric->tokens[note.index] = note.token;
    if (!packet_send(sequence, PACKET_RGET, &note, sizeof(note), NULL, 0, NULL)) {
        pin_put(pin);
        return false;
    }
    *rget = (struct rget){ sequence, outgoing, pin, frame->offset, frame->offset + frame->length };
    outgoing->writing++;
    sequence->rgets++;
    return true;
}

static void rget_end(struct rget *rget)
{
    rget->sequence->rgets--;
    if (rget->pin)
        pin_put(rget->pin);
    else
        rget->sequence->endpoint->unread_rgets--;
    *rget = (struct rget){ 0 };
}

void rget_returned(struct sequence *sequence, const struct rget_return *result)
{
    struct rget *rget = &sequence->endpoint->fabric->rgets[result->index % MAX_RGETS];

    if (rget->sequence != sequence || !rget->pin)
        return;
    if (result->unread) {
        pin_put(rget->pin);
        rget->pin = NULL;
        sequence->endpoint->unread_rgets++;
        endpoint_make_busy(sequence->endpoint);
    } else {
        outgoing_part_left(&rget->owner);
        rget_end(rget);
    }
}

/* True if all of one has left. */
bool rgets_copy_unread(struct fabric_endpoint *endpoint)
{
    bool moved = false;

    for (struct rget *rget = endpoint->fabric->rgets; endpoint->unread_rgets > 0; rget++) {
        if (!rget->sequence || rget->sequence->endpoint != endpoint || rget->pin)
            continue;
        while (rget->owner && rget->offset < rget->end) {
            struct frame frame = rget->owner->frame;

            frame.offset = rget->offset;
            if (!fragment_copy(endpoint, rget->owner, &frame, rget->end))
                return moved;
            rget->offset += frame.length;
        }
        outgoing_part_left(&rget->owner);
        rget_end(rget);
        moved = true;
    }
    return moved;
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

/* The endpoint is disconnected. The messages never left, and wait to be cancelled. */
void rgets_abandon(struct sequence *sequence)
{
    struct fabric *fabric = sequence->endpoint->fabric;

    for (int i = 0; i < MAX_RGETS && sequence->rgets > 0; i++)
        if (fabric->rgets[i].sequence == sequence)
            rget_end(&fabric->rgets[i]);
}
