/* The cells that an inbox's owner has skipped, because their writer had reserved them and not yet
 * stamped them. The owner cannot tell a slow writer from a stopped or a dead one, and treats all
 * alike. Only the owner calls these functions. */
#pragma once

#include "transport/shm/inbox.h"

struct skipped {
    struct inbox *inbox;
    struct inbox_shape shape;
    int count;
    uint64_t *awaited; /* the positions that may yet be written, in order; room for every cell */
};

/* Skips the reserved cells from the head on, up to one that is stamped. Returns the new head, which
 * the caller publishes. */
uint64_t skipped_add(struct skipped *skipped, uint64_t head);

/* The index in `awaited` of the oldest cell that has been stamped since, or -1. A writer's messages
 * stay in order if the owner asks this after it has seen the stamp at the head. */
int skipped_find_stamped(const struct skipped *skipped);

/* Gives `run` cells back from that index on. Writers get them once the head has passed again. */
void skipped_release(struct skipped *skipped, int index, int run);

/* Gives all cells back, if their writers have ended. `memory` is the node's. */
void skipped_release_abandoned(struct skipped *skipped, void *memory, int local_count, int owner);
