/* The shared-memory transport, between the ranks of one node.
 *
 * Each ordered pair of ranks has a channel (channel.h). A rank that is about to sleep marks its
 * channels, and the next writer rings the rank's doorbell. A message that finds no room waits in
 * the sender's queue. A rank that stops or dies holds up only its own messages. */
#pragma once

#include "transport/transport.h"

/* `memory` is the node's (proto/shared.h). NULL if out of memory. */
struct transport *shm_create(const struct transport_host *host, void *memory);
