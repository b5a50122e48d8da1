/* Real contexts for tests and fuzz targets. A process keeps its context until it exits, so only
 * tests need to close one, and closing checks that the engine has left nothing behind. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <stdlib.h>

#include "core/p2p/transfer.h"

/* A context without transports. The caller plays the agent on `*agent_fd`, and closes it. NULL if
 * the engine refuses the table. */
struct context *context_open(const struct step_table *table, int rank, int *agent_fd);

/* Asserts that no request or transfer is pending, and frees all but the transports, which must hold
 * no message. */
void context_close(struct context *context);

/* A prebuilt communicator, or NULL. Takes the lock. */
gcoll_comm *context_comm(struct context *context, const char *name);

static inline void *zeroed(size_t count, size_t bytes)
{
    void *memory = calloc(count ? count : 1, bytes);

    assert(memory);
    return memory;
}
