/* The arguments of the GPU kernels. Each kernel takes one of these structures by value. */
#pragma once

#include <stdint.h>

#include "reduce/partial.h"

/* The name is followed by the number of the gcoll_type. */
#define GPU_REDUCE_KERNEL "gcoll_reduce_"
#define GPU_MOVE_KERNEL "gcoll_move"

enum {
    GPU_BLOCK_THREADS = 256,
    GPU_VECTOR_BYTES = 16,
    GPU_MAX_MOVES = 120 /* a kernel's arguments may have 4 KiB */
};

/* The pointers are aligned to their elements. It is fastest if they are equal modulo
 * GPU_VECTOR_BYTES. */
struct gpu_reduction {
    void *result;
    const void *a, *b;
    uint64_t count;
    int32_t op;
    uint32_t blocks;
    /* A step that accumulates may lack `a`. With a `run`, it reads `b` in runs of so many elements,
     * which begin `stride` apart. */
    struct accumulation how;
    uint64_t run, stride;
};

enum gpu_move_kind {
    GPU_MOVE_BYTES,       /* copies `amount` bytes */
    GPU_MOVE_COUNT_WRITE, /* stores `amount` in 8 bytes */
    GPU_MOVE_COUNT_CHECK  /* unless 8 bytes hold `amount`, sets the int32_t at `to` to `fault` */
};

struct gpu_move {
    char *to;
    const char *from;
    uint64_t amount;
    int32_t kind, fault;
};

/* Each thread block does one move, so the moves run in no order. */
struct gpu_moves {
    struct gpu_move each[GPU_MAX_MOVES];
};
