/* The shared-memory transport, between the ranks of one node.
 *
 * Each rank polls one inbox, to which all the others write. A rank that is about to sleep marks its
 * inbox, and the next writer rings the rank's doorbell. A message that finds no room in the peer's
 * inbox waits in the sender's queue. A writer that stops or dies holds up only its own messages. */
#pragma once

#include "transport/transport.h"

/* `memory` is the node's (proto/shared.h). NULL if out of memory. */
struct transport *shm_create(const struct transport_host *host, void *memory);
