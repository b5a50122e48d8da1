/* What a communicator keeps for device buffers and for NCCL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct gpu_state {
    bool path_settled;
    struct nccl_use *nccl;   /* NULL where gcoll's engine runs the collectives */
    struct gpu_block *fault; /* where kernels name a rank whose count differs, plus 1 */
    uint32_t builds;         /* of NCCL communicators, also those that failed */
    struct ncclComm *early;  /* prebuilt, and not yet taken */
    struct ncclComm *handed; /* given to the program by gcoll_nccl_of() */
};
