/* Memory, streams and events of the open GPU, kept for reuse. Nothing is given back to the driver,
 * because freeing waits for all of the GPU's work. The caller has entered the GPU, and lets only
 * one thread in here at a time. An int is 0, the vendor's error code, or GPU_NO_HOST_MEMORY. */
#pragma once

#include "gpu/driver/gpu.h"

enum {
    GPU_NO_HOST_MEMORY = -1
};

struct gpu_block {
    struct gpu_block *next;
    char *memory;
    size_t bytes;
    bool pinned;
    uint32_t number; /* 0 until it has a handle */
    char handle[GPU_HANDLE_BYTES];
};

/* Aligned to 256. */
int gpu_block_take(size_t bytes, bool pinned, struct gpu_block **block);

/* Returns a list of blocks, which may be empty, to the pool. */
void gpu_blocks_give(struct gpu_block *blocks);

/* Gives a block of device memory its number and handle. False where that is not allowed. */
bool gpu_block_share(struct gpu_block *block);

/* Maps another rank's block by IPC, and gives its address here. NULL where that is not allowed. */
char *gpu_block_import(int rank, uint32_t number, const char handle[GPU_HANDLE_BYTES]);

struct gpu_handle {
    struct gpu_handle *next;
    void *handle;
    bool is_stream;
};

/* Takes from the pool the handle of a stream, or else of an event. */
int gpu_handle_take(bool is_stream, struct gpu_handle **handle);

/* Accepts NULL. */
void gpu_handle_give(struct gpu_handle *handle);
