/* Counts what a whole call costs one rank, by running every round of every segment of its real
 * schedule. No data moves, so this reaches sizes at which sim.h could not hold the buffers. */
#pragma once

#include "core/comm.h"

/* The sizes are bytes. */
struct census {
    struct choice choice;
    size_t scratch, staged; /* over all executors, as the pool rounds them */
    size_t windows;         /* the first windows of all ranks that send to this one */
    size_t outgoing;        /* to other nodes, in one round of each segment in flight */
    size_t reduced;         /* the messages that it reduces */
    long copies, messages;
};

/* `shape` has the layout as the rank sees it, and `comm` is any member's. Sets `is_peer` for the
 * ranks of other nodes with which it exchanges messages. In an alltoallv, all ranks vote as this
 * one does. */
struct census census_take(const struct gcoll_comm *comm, const struct shape *shape, bool *is_peer);
