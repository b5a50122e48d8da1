/* Adds and checks the keyed hash that authenticates each record of the meeting. */
#include "proto/meeting_record.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

char meeting_ticket[TICKET_LETTERS];

static void proof_make(uint32_t kind, const void *data, size_t bytes, uint8_t *proof)
{
    crypto_generichash_state state;

    crypto_generichash_init(&state, (const uint8_t *)meeting_ticket, sizeof(meeting_ticket),
                            MEETING_PROOF_BYTES);
    crypto_generichash_update(&state, (const uint8_t *)&kind, sizeof(kind));
    crypto_generichash_update(&state, data, bytes);
    crypto_generichash_final(&state, proof, MEETING_PROOF_BYTES);
}

void meeting_record_send(struct wire *wire, enum meeting_kind kind, const void *data, size_t bytes)
{
    uint8_t *record = allocate(bytes + MEETING_PROOF_BYTES);

    if (bytes > 0)
        memcpy(record, data, bytes);
    proof_make(kind, record, bytes, record + bytes);
    wire_send(wire, kind, record, bytes + MEETING_PROOF_BYTES);
    free(record);
}

bool meeting_record_holds(uint32_t kind, const void *data, size_t *bytes)
{
    uint8_t expected[MEETING_PROOF_BYTES];

    if (*bytes < MEETING_PROOF_BYTES)
        return false;
    *bytes -= MEETING_PROOF_BYTES;
    proof_make(kind, data, *bytes, expected);
    return sodium_memcmp(expected, (const char *)data + *bytes, MEETING_PROOF_BYTES) == 0;
}
