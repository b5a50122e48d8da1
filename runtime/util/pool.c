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

__attribute__((noinline)) static void *buffer_allocate(struct pool *pool, size_t bytes)
{
    for (int class = 63; class >= SMALLEST_CLASS; class --) {
        for (struct spare *spare; (spare = pool->spares[class]) &&
                                  pool->kept_bytes + pool->taken_bytes + bytes > POOL_BYTES;
             free(spare)) {
            pool->spares[class] = spare->next;
            pool->kept_bytes -= (size_t)1 << class;
        }
    }
    void *buffer = aligned_alloc(64, bytes);

    pool->taken_bytes += buffer ? bytes : 0;
    return buffer;
}

void *pool_take(struct pool *pool, size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = pool->spares[class];

    if (!spare)
        return buffer_allocate(pool, (size_t)1 << class);
    pool->spares[class] = spare->next;
    pool->kept_bytes -= (size_t)1 << class;
    pool->taken_bytes += (size_t)1 << class;
    return spare;
}

void pool_give(struct pool *pool, void *buffer, size_t bytes)
{
    int class = class_of(bytes);
    struct spare *spare = buffer;

    if (!spare)
        return;
    pool->taken_bytes -= (size_t)1 << class;
    if (pool->kept_bytes + ((size_t)1 << class) > MAX_KEPT_BYTES) {
        free(buffer);
        return;
    }
    spare->next = pool->spares[class];
    pool->spares[class] = spare;
    pool->kept_bytes += (size_t)1 << class;
}
