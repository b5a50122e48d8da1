/* One interface to the transports between nodes. TCP is always there, and an RDMA fabric is layered
 * over it if the step has one. */
#pragma once

#include "core/runtime.h"

/* The callbacks through which a transport reaches the core. */
extern const struct transport_host engine_host;

/* For a step of several nodes. */
int network_open(void);

/* NULL if out of memory. `link` gets the TCP endpoint, which is also the result if there is no
 * fabric. */
struct endpoint *network_endpoint_create(int rank, struct endpoint **link);
