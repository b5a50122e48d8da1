/* Free lists of GPU blocks, streams and events, and a cache (`loans`) of peers' IPC blocks. */
#include "gpu/driver/gpu_pool.h"

#include <stdlib.h>

enum {
    SMALLEST_PINNED_CLASS = 12,
    /* Drivers pack smaller allocations together, and would then share a block's neighbours too. */
    SMALLEST_DEVICE_CLASS = 21,
    LOAN_BUCKETS = 256
};

static struct gpu_block *spare_blocks[2][64]; /* by the power of two that is their size */
static struct gpu_handle *spare_handles[2];

static struct loan {
    struct loan *next;
    int rank;
    uint32_t number;
    void *memory;
} * loans[LOAN_BUCKETS];

int gpu_block_take(size_t bytes, bool pinned, struct gpu_block **block)
{
    int class = pinned ? SMALLEST_PINNED_CLASS : SMALLEST_DEVICE_CLASS;

    while (bytes > (size_t)1 << class)
        class += 1;
    struct gpu_block *taken = spare_blocks[pinned][class];
    void *memory;

    if (taken) {
        spare_blocks[pinned][class] = taken->next;
        taken->next = NULL;
    } else {
        if (!(taken = malloc(sizeof(*taken))))
            return GPU_NO_HOST_MEMORY;
        int code = gpu.driver->allocate((size_t)1 << class, pinned, &memory);

        if (code != 0) {
            free(taken);
            return code;
        }
        *taken = (struct gpu_block){ NULL, memory, (size_t)1 << class, .pinned = pinned };
    }
    *block = taken;
    return 0;
}

void gpu_blocks_give(struct gpu_block *blocks)
{
    for (struct gpu_block *block = blocks, *next; block; block = next) {
        struct gpu_block **spares = &spare_blocks[block->pinned][__builtin_ctzll(block->bytes)];

        next = block->next;
        block->next = *spares;
        *spares = block;
    }
}

bool gpu_block_share(struct gpu_block *block)
{
    static uint32_t shared;

    if (!block->number && gpu.driver->share(block->memory, block->handle) == 0)
        block->number = ++shared;
    return block->number;
}

char *gpu_block_import(int rank, uint32_t number, const char handle[GPU_HANDLE_BYTES])
{
    struct loan **bucket = &loans[((uint32_t)rank * 31 + number) % LOAN_BUCKETS], *loan;

    for (loan = *bucket; loan; loan = loan->next)
        if (loan->rank == rank && loan->number == number)
            return loan->memory;
    if (!(loan = malloc(sizeof(*loan))))
        return NULL;
    *loan = (struct loan){ *bucket, rank, number, NULL };
    if (gpu.driver->import(handle, &loan->memory) != 0)
        loan->memory = NULL;
    *bucket = loan;
    return loan->memory;
}

int gpu_handle_take(bool is_stream, struct gpu_handle **handle)
{
    struct gpu_handle *taken = spare_handles[is_stream];

    if (taken) {
        spare_handles[is_stream] = taken->next;
    } else {
        if (!(taken = malloc(sizeof(*taken))))
            return GPU_NO_HOST_MEMORY;
        int code =
            (is_stream ? gpu.driver->stream_create : gpu.driver->event_create)(&taken->handle);

        if (code != 0) {
            free(taken);
            return code;
        }
        taken->is_stream = is_stream;
    }
    *handle = taken;
    return 0;
}

void gpu_handle_give(struct gpu_handle *handle)
{
    if (handle) {
        handle->next = spare_handles[handle->is_stream];
        spare_handles[handle->is_stream] = handle;
    }
}
