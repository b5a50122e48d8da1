/* The shared-memory transport, between the ranks of one node.
 *
 * Each rank polls one inbox, to which all the others write. A rank that is about to sleep marks its
 * inbox, and the next writer rings the rank's doorbell. A message that finds no room in the peer's
 * inbox waits in the sender's queue. */
#pragma once

#include "transport/transport.h"

struct shm;

/* `ranks` gives the world rank of each local one. The arguments must outlive the transport. */
struct shm *shm_create(const struct transport_host *host, void *memory, const uint32_t *ranks,
                       int local_count, int local);

struct endpoint *shm_endpoint(struct shm *shm, int local);

/* Delivers at most one fragment, and sends what there is room for. True if anything moved. */
bool shm_poll(struct shm *shm);

/* Returns as soon as a fragment has come, or after `turns` polls. */
void shm_spin(const struct shm *shm, int turns);

/* Spins like shm_spin(). If the next fragment is the whole of the wanted message, returns its
 * payload, which lasts until shm_consume(). Otherwise returns NULL, and leaves the fragment to
 * shm_poll(). */
const char *shm_peek(const struct shm *shm, const struct endpoint *endpoint,
                     const struct frame *wanted, int turns);
void shm_consume(struct shm *shm);

/* Asks for the doorbell to be rung. False if there is something to poll first. */
bool shm_arm(struct shm *shm);
void shm_disarm(struct shm *shm);

/* Whether a message waits for room. The doorbell for that may come late. */
bool shm_is_blocked(const struct shm *shm);

/* A local rank that died while writing here, so that nothing can arrive any more; or -1. */
int shm_stalled_by(const struct shm *shm);
