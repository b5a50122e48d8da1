/* Makes a context into a running rank: connects the agent's messages and the transports' callbacks
 * to the engine. */
#pragma once

#include "core/agent_client.h"
#include "core/last_error.h"

/* Fills in a zeroed context, whose lock and `agent.fd` are set, all but its transports and its
 * doorbell. `memory` is the node's (proto/shared.h). The caller then opens the transports on
 * `context->host`. */
int rank_open(struct context *context, const struct step_table *table, int rank, void *memory);

/* Every public call that communicates begins with this. */
__attribute__((always_inline)) static inline int rank_check(struct context *context)
{
    if (context->forked)
        return fail(GCOLL_ERR_CLAIMED, "a forked child cannot use its parent's rank; start one "
                                       "task per process, with --ntasks-per-node");
    /* The agent sets `ended` once it has seen this rank's socket close. */
    if (context->checks_every_call ||
        atomic_load_explicit(&context->state->ended, memory_order_relaxed))
        agent_client_check(context);
    return GCOLL_OK;
}
