/* The transports between nodes, as one: TCP always, and a fabric over it if the step has one. */
#pragma once

#include "core/runtime.h"

extern const struct transport_host engine_host;

/* For a step of several nodes. */
int network_open(void);

/* NULL without memory. `link` gets the TCP endpoint, which may be the same. */
struct endpoint *network_endpoint_create(int rank, struct endpoint **link);
