/* A double of libibverbs with one device, "nic0". It fails the test at any call that a provider of
 * rdma-core or the kernel would refuse. It carries no data. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct verbs_double {
    /* What the device offers. */
    bool is_roce, lacks_shared_queue;
    uint32_t max_inline; /* it refuses more without setting errno, as bnxt_re does */
    int max_completions;
    int queue_pair_errno; /* if not 0, no queue pair can be made */
    uint16_t partition_keys[4];

    /* What has been done. */
    int objects; /* that have not been destroyed */
    struct ibv_ah_attr path;
    int partition_index;
    unsigned access, send_flags; /* of the last registration and the last send */
};

extern struct verbs_double device;
