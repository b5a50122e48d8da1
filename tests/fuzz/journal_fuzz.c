/* The journal that a rank shares with its agent. The input is the start of its one chunk. */
#include "proto/journal.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_append(&(struct journal_entry){ 1, 64, 12, .rank = 1 }, sizeof(struct journal_entry));
    seed_append("this packet is still on its way", 32);
    seed_append(
        &(struct journal_entry){ 2, JOURNAL_CHUNK_BYTES - 64, JOURNAL_CHUNK_BYTES - 96, .rank = 2 },
        sizeof(struct journal_entry));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    static _Alignas(struct journal_entry) char chunk[JOURNAL_CHUNK_BYTES];
    struct journal_packet packet;
    size_t unacked = 0;

    memcpy(chunk, data, size);
    for (size_t at = 0; journal_next(chunk, sizeof(chunk), &at, &packet); unacked += packet.bytes)
        assert(at <= sizeof(chunk) && journal_still_has(&packet) &&
               (const char *)(packet.entry + 1) + packet.bytes <= chunk + at);
    memset(chunk, 0, size);
    assert(unacked < JOURNAL_CHUNK_BYTES);
    return unacked > 0;
}
