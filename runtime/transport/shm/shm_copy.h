/* Copies into a slot with ordinary or streaming (non-temporal) stores, whichever are
 * faster. A `store_mode` holds the timings and the choice for one peer.
 *
 * Between cores that share a cache, ordinary stores are fastest. Between cores that do not, each
 * line must first be taken back from the reader, and storing past the cache is twice as fast. A
 * virtual machine hides which is the case, and may change it, so the writer keeps timing both. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct store_mode {
    unsigned copies;
    bool streams;
    float ns_per_byte[2]; /* by whether it streams */
};

void timed_copy(struct store_mode *mode, char *to, const char *from, size_t bytes);

/* A cost in nanoseconds a byte, given the one known so far, or 0, and a copy that has just ended.
 */
float cost_update(float known, int64_t began_ns, size_t bytes);
