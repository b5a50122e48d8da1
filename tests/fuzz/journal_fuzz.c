/* The journal that a rank leaves to its agent. The input is the start of its one chunk. */
#include "proto/journal.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_append(&(struct journal_entry){ 32, 12, 1, 0 }, sizeof(struct journal_entry));
    seed_append("still on its way", 16);
    seed_append(&(struct journal_entry){ JOURNAL_CHUNK_BYTES - 32, JOURNAL_CHUNK_BYTES - 48, 2, 1 },
                sizeof(struct journal_entry));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    static _Alignas(struct journal_entry) char chunk[JOURNAL_CHUNK_BYTES];
    struct journal_packet packet;
    size_t unacked = 0;

    memcpy(chunk, data, size);
    for (size_t at = 0; journal_next(chunk, sizeof(chunk), &at, &packet); unacked += packet.unacked)
        assert(at <= sizeof(chunk) && (const char *)packet.data + packet.unacked <= chunk + at);
    memset(chunk, 0, size);
    assert(unacked < JOURNAL_CHUNK_BYTES);
    return unacked > 0;
}
