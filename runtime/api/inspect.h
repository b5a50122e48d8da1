/* What `gcoll bench`, `tune` and `status` need from libgcoll beyond the public API. No other
 * program may rely on these functions. */
#pragma once

#include <stdint.h>

#include "gcoll.h"
#include "gpu/driver/gpu.h"

struct comm_facts {
    int nodes, ranks_per_node; /* on the fullest node */
    int rails;                 /* on the node that has the fewest */
    double mbps;               /* of this node's rails together */
};

int gcoll_private_facts(gcoll_comm *comm, struct comm_facts *facts);

/* Overrides the algorithms as GCOLL_ALGORITHM does, for later calls on one communicator. NULL goes
 * back to the variable. */
int gcoll_private_force(gcoll_comm *comm, const char *algorithms);

/* Opens the rank's GPU, with the kernels. */
int gcoll_private_gpu(const gcoll_comm *comm, const struct gpu **opened);

/* The name of the algorithm that runs the request. */
const char *gcoll_private_chosen(const gcoll_request *request);

/* Describes the call in a struct activity_mark, as in "reduce(count 8, float32, sum, root 2)". The
 * caller need not be a rank. */
void gcoll_private_describe_call(uint32_t call, uint64_t count_word, char *text, size_t bytes);
