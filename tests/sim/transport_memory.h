/* The memory that each transport between nodes takes of a rank, from its structures and budgets.
 * What the kernel, libibverbs and libfabric allocate is not gcoll's own, and is left out. */
#pragma once

#include <stddef.h>

/* With that many bytes, over all links, that the peers' kernels have not acknowledged. */
size_t tcp_memory(int peers, size_t unacknowledged);

/* With that many of the node's rails open. */
size_t fabric_memory(int peers, int rails, int open_rails);
