/* A pool of buffers that are kept for reuse, so that the steady state allocates nothing. The pool
 * has no lock of its own. */
#pragma once

#include <stddef.h>

/* A pool frees what it keeps before it grows beyond this, with the buffers that are in use. */
enum {
    POOL_BYTES = 14 << 20
};

/* A zeroed pool is empty. */
struct pool {
    struct spare *spares[64]; /* by the power of two that is their size */
    size_t kept_bytes, taken_bytes;
};

/* Aligned to a cache line. NULL if memory runs out. */
void *pool_take(struct pool *pool, size_t bytes);

/* `bytes` as given to pool_take(). Accepts NULL. */
void pool_give(struct pool *pool, void *buffer, size_t bytes);
