/* The format of a rank's journal: the packets that it has sent over a fabric and that are not yet
 * acknowledged. The rank sends from memory that it shares with its agent, which can then retransmit
 * a lost packet while the rank computes, or after it has gone. The rank sends the agent the
 * descriptor again whenever the journal has grown.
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
    /* 0 unless the entry holds an unacknowledged packet, and never the same for two. The rank
     * stores this last, and clears it before it changes anything else. */
    _Atomic uint64_t serial;
    uint32_t room;  /* the bytes up to the next entry; 0 ends the chunk */
    uint32_t bytes; /* of the packet, which follows */
    uint32_t rank, sequence, number, reserved;
};

_Static_assert(sizeof(struct journal_entry) == 32, "the journal's format changed");

/* An entry as the agent has read and checked it. */
struct journal_packet {
    const struct journal_entry *entry;
    uint64_t serial;
    uint32_t bytes, rank, sequence, number;
};

/* Finds the next unacknowledged packet from offset `at` of a journal of `size` bytes, and moves
 * `at` beyond it. An entry that does not fit ends its chunk. False at the journal's end. */
static inline bool journal_next(const void *journal, size_t size, size_t *at,
                                struct journal_packet *packet)
{
    for (size_t end; (end = (*at / JOURNAL_CHUNK_BYTES + 1) * JOURNAL_CHUNK_BYTES) <= size;) {
        const struct journal_entry *entry = (const void *)((const char *)journal + *at);
        uint64_t serial = atomic_load_explicit(&entry->serial, memory_order_acquire);
        size_t room = entry->room;

        *packet = (struct journal_packet){ entry,       serial,          entry->bytes,
                                           entry->rank, entry->sequence, entry->number };
        bool fits = room >= sizeof(*entry) && room <= end - *at && room % sizeof(*entry) == 0;

        *at = fits ? *at + room : end;
        if (fits && serial && packet->bytes <= room - sizeof(*entry))
            return true;
    }
    return false;
}

/* Whether what has been copied of the packet is sound: a running rank may reuse the entry. */
static inline bool journal_still_has(const struct journal_packet *packet)
{
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&packet->entry->serial, memory_order_relaxed) == packet->serial;
}
