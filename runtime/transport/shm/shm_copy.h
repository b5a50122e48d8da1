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

/* In nanoseconds a byte, of a copy that has just ended. */
float cost_since(int64_t began_ns, size_t bytes);

/* `known` is 0 before the first sample. */
float cost_update(float known, float sample);
