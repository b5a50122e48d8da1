/* The buffer pool: a free list for each power-of-two size, up to MAX_KEPT_BYTES in all. */
#include "util/pool.h"

#include <stdlib.h>

enum {
    SMALLEST_CLASS = 8,
    MAX_KEPT_BYTES = 8 << 20
};

struct spare {
    struct spare *next;
};

static struct spare *spares[64]; /* by the power of two that is their size */
static size_t kept_bytes;

static int class_of(size_t bytes)
{
    return bytes <= 1 << SMALLEST_CLASS ? SMALLEST_CLASS : 64 - __builtin_clzll(bytes - 1);
}

void *pool_take(size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = spares[class];

    if (!spare)
        return aligned_alloc(64, (size_t)1 << class);
    spares[class] = spare->next;
    kept_bytes -= (size_t)1 << class;
    return spare;
}

void pool_give(void *buffer, size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = buffer;

    if (!spare || kept_bytes + ((size_t)1 << class) > MAX_KEPT_BYTES) {
        free(buffer);
        return;
    }
    spare->next = spares[class];
    spares[class] = spare;
    kept_bytes += (size_t)1 << class;
}
