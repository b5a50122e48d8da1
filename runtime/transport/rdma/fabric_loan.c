/* The sender's side of a transfer without copies: it lends a fragment, and the peer reads it.
 *
 * Taking a registration from under a read would break the connection. So a cancelled loan stays
 * readable until it is returned, and only its token is cleared, which makes the peer drop it. */
#include "transport/rdma/fabric_parts.h"

static struct loan *loan_find_free(struct fabric *fabric)
{
    for (int i = 0; i < MAX_LOANS; i++)
        if (!fabric->loans[i].strand)
            return &fabric->loans[i];
    return NULL;
}

/* Lends the message's next fragment, and sets its length. False if it has to be copied instead. */
bool loan_offer(struct strand *strand, struct outgoing *outgoing)
{
    struct fabric *fabric = strand->channel->fabric;
    struct frame *frame = &outgoing->frame;
    struct loan *loan = strand->channel->channel.lends ? loan_find_free(fabric) : NULL;
    struct pin *pin = loan ? pin_get(strand->rail, &outgoing->buffer, REGION_LENT) : NULL;
    size_t left = frame->total - frame->offset;

    if (!pin)
        return false;
    frame->length = left < LOAN_BYTES ? (uint32_t)left : LOAN_BYTES;
    struct loan_note note = {
        .frame = *frame,
        .address = (uintptr_t)outgoing->data + frame->offset,
        .key = pin_region(pin)->remote_key,
        .token_address = (uintptr_t)&fabric->tokens[loan - fabric->loans],
        .token_key = strand->rail->token_region->remote_key,
        .token = ++fabric->last_token,
        .index = loan - fabric->loans,
    };

    fabric->tokens[note.index] = note.token;
    if (!packet_send(strand, PACKET_LOAN, &note, sizeof(note), NULL, 0, NULL)) {
        pin_put(pin);
        return false;
    }
    *loan = (struct loan){ strand, outgoing, pin };
    outgoing->writing++;
    strand->loans++;
    return true;
}

static void loan_end(struct loan *loan)
{
    loan->strand->loans--;
    pin_put(loan->pin);
    *loan = (struct loan){ 0 };
}

void loan_returned(struct strand *strand, uint64_t index)
{
    struct fabric *fabric = strand->channel->fabric;

    if (index < MAX_LOANS && fabric->loans[index].strand == strand) {
        outgoing_part_left(fabric, &fabric->loans[index].owner);
        loan_end(&fabric->loans[index]);
    }
}

void loans_revoke(struct fabric *fabric, const struct outgoing *outgoing)
{
    for (int i = 0; i < MAX_LOANS; i++) {
        if (fabric->loans[i].owner == outgoing) {
            fabric->loans[i].owner = NULL;
            fabric->tokens[i] = 0;
        }
    }
    /* The peer must not see what the program stores next, and then still the token. */
    atomic_thread_fence(memory_order_seq_cst);
}

/* The strand is disconnected. The messages never left, and wait to be cancelled. */
void loans_abandon(struct strand *strand)
{
    struct fabric *fabric = strand->channel->fabric;

    for (int i = 0; i < MAX_LOANS && strand->loans > 0; i++)
        if (fabric->loans[i].strand == strand)
            loan_end(&fabric->loans[i]);
}
