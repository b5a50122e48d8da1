/* The RDMA transport, between ranks on different nodes, through the verbs or libfabric module.
 *
 * Two ranks exchange fabric addresses through their agents and probe each rail. If none works,
 * they fall back to TCP, unless the fabric is required. A fragment is either copied into a packet,
 * or read by the receiver from the sender's buffer (RDMA read, `rget`). What a failed rail has lost
 * is sent again on another: by the sender, or from its journal by its agent. */
#pragma once

#include <stdatomic.h>

#include "transport/transport.h"

/* Loads the table's module and opens the rank's nearest rails. If that fails and the fabric is not
 * required, all endpoints use TCP; `fallback_told` is shared by the node's ranks, of which only the
 * first says so. */
int fabric_create(const struct transport_host *host, _Atomic uint32_t *fallback_told,
                  struct transport **made, struct error *error);
