/* The format of a rank's journal: the packets that it has sent over a fabric and that are not yet
 * acknowledged. A fabric's endpoints die with their process, so the rank sends from memory that it
 * shares with its agent. When the rank has gone, the agent retransmits the unacknowledged ("owed")
 * packets on the rank's TCP links.
 *
 * The memory is a row of chunks, each filled with entries from its start. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    JOURNAL_CHUNK_BYTES = 1 << 20
};

struct journal_entry {
    uint32_t room; /* the bytes up to the next entry; 0 ends the chunk */
    /* How many of the following bytes are unacknowledged. The rank stores this last, and clears it
     * once they have arrived. */
    _Atomic uint32_t owed;
    uint32_t rank, rail; /* the link */
};

_Static_assert(sizeof(struct journal_entry) == 16, "the journal's format changed");
