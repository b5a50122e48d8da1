/* A transport between contexts of one process, which takes every liberty that transport.h allows.
 *
 * By seed, it delays messages, cuts them into fragments and reorders those. It takes a message at
 * once or bit by bit, and copies its data at once or only on arrival. It delivers a payload, stores
 * it at the target, or reads it there later as RDMA does. On request it loses fragments, or cuts a
 * rank off. It also asserts that the engine keeps its own side of the contract. */
#pragma once

#include "tests/engine/context_fixture.h"
#include "tests/engine/virtual_clock.h"

enum death {
    DEATH_OF_RANK,
    DEATH_OF_NODE, /* with all its ranks, whose links never close */
};

/* Gives each context its transports. */
struct network *network_create(struct context *const *contexts, int size, uint64_t seed);

/* Once all ranks have ended: delivers what is left, and asserts that no credit has been lost
 * between any two that were not cut off. */
void network_settle(struct network *network);
void network_destroy(struct network *network);

/* When the rank next has something to poll, or NEVER. */
int64_t network_due_ns(const struct network *network, int rank);

/* The rank sends no more. What the transport has taken still arrives. */
void network_end(struct network *network, int rank);

/* Once so many more fragments have left or reached the rank, it is killed: from then on nothing
 * leaves or reaches it, so a message may be cut short. */
void network_kill_after(struct network *network, int rank, int fragments, enum death death);
bool network_has_killed(const struct network *network, int rank);
/* Whether its whole node died with it. */
bool network_has_lost(const struct network *network, int rank);

/* Nothing gets to or from the node's ranks for so long. With NEVER, fragments are lost unnoticed.
 */
void network_stall(struct network *network, int node, int64_t ns);

/* Once the rank has sent so many more fragments, its next is lost, and others to the same peer may
 * follow. Both ends hear a little later that the other is `broken`. */
void network_break_after(struct network *network, int rank, int fragments);
/* That peer, or -1. */
int network_broken_peer(const struct network *network);
bool network_is_in_broken_pair(const struct network *network, int rank);
void network_break_no_more(struct network *network);

/* Whether the transport may still read or write any of these bytes. */
bool network_uses(const struct network *network, int rank, const void *start, size_t bytes);
/* Whether any of them is registered, and so must stay mapped. */
bool network_has_registered(const struct network *network, int rank, const void *start,
                            size_t bytes);
