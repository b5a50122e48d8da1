/* A pool of buffers that are kept for reuse, so that the steady state allocates nothing. The pool
 * has no lock of its own. */
#pragma once

#include <stddef.h>

/* Aligned to a cache line. NULL if memory runs out. */
void *pool_take(size_t bytes);

/* `bytes` as given to pool_take(). Accepts NULL. */
void pool_give(void *buffer, size_t bytes);
