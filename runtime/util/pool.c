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

static int class_of(size_t bytes)
{
    return bytes <= 1 << SMALLEST_CLASS ? SMALLEST_CLASS : 64 - __builtin_clzll(bytes - 1);
}

void *pool_take(struct pool *pool, size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = pool->spares[class];

    if (!spare)
        return aligned_alloc(64, (size_t)1 << class);
    pool->spares[class] = spare->next;
    pool->kept_bytes -= (size_t)1 << class;
    return spare;
}

void pool_give(struct pool *pool, void *buffer, size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = buffer;

    if (!spare || pool->kept_bytes + ((size_t)1 << class) > MAX_KEPT_BYTES) {
        free(buffer);
        return;
    }
    spare->next = pool->spares[class];
    pool->spares[class] = spare;
    pool->kept_bytes += (size_t)1 << class;
}
