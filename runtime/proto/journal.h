/* The format of a rank's journal: the packets that it has sent over a fabric and that are not yet
 * acknowledged. A fabric's endpoints die with their process, so the rank sends from memory that it
 * shares with its agent. When the rank has gone, the agent retransmits the unacknowledged
 * packets on the rank's TCP links.
 *
 * The memory is a row of chunks, each filled with entries from its start. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    JOURNAL_CHUNK_BYTES = 1 << 20
};

struct journal_entry {
    uint32_t room; /* the bytes up to the next entry; 0 ends the chunk */
    /* How many of the following bytes are unacknowledged. The rank stores this last, and clears it
     * once they have arrived. */
    _Atomic uint32_t unacked;
    uint32_t rank, rail; /* the link */
};

_Static_assert(sizeof(struct journal_entry) == 16, "the journal's format changed");

/* An entry as the agent has read and checked it. */
struct journal_packet {
    uint32_t rank, rail;
    const void *data;
    size_t unacked;
};

/* Reads the next entry from offset `at` of a journal of `size` bytes, and moves `at` beyond it. An
 * entry that does not fit ends its chunk. False at the journal's end. */
static inline bool journal_next(const void *journal, size_t size, size_t *at,
                                struct journal_packet *packet)
{
    for (size_t end; (end = (*at / JOURNAL_CHUNK_BYTES + 1) * JOURNAL_CHUNK_BYTES) <= size;
         *at = end) {
        const struct journal_entry *entry = (const void *)((const char *)journal + *at);
        size_t room = entry->room;

        *packet = (struct journal_packet){ entry->rank, entry->rail, entry + 1, entry->unacked };
        if (room >= sizeof(*entry) + packet->unacked && room <= end - *at &&
            room % sizeof(*entry) == 0) {
            *at += room;
            return true;
        }
    }
    return false;
}
