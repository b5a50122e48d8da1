/* The interface between libgcoll and a GPU vendor's module. Each module exports one gpu_driver, and
 * links none of the vendor's libraries: it is given the copy that the program has loaded.
 *
 * An int result is 0 or the vendor's error code. A process opens one GPU, and the functions after
 * `leave` must be called between `enter` and `leave`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "gpu/driver/gpu_kernels.h"
#include "util/module.h"

#define GPU_DRIVER_SYMBOL "gcoll_gpu_driver"

enum {
    GPU_HANDLE_BYTES = 64,
    GPU_PCI_BYTES = 32
};

enum gpu_memory {
    GPU_MEMORY_HOST, /* pinned or not */
    GPU_MEMORY_DEVICE,
    GPU_MEMORY_MANAGED
};

/* The calling thread's GPU state, which `enter` saves and `leave` restores. */
struct gpu_saved {
    void *context;
    int ordinal, capture_mode;
};

struct gpu_driver {
    char release[MODULE_RELEASE_BYTES];
    /* Gives the name of a function that the library lacks, or NULL. */
    const char *(*bind)(void *library);
    const char *(*error_name)(int code);
    /* May be called before `start`. Sets `ordinal` for device memory. */
    enum gpu_memory (*locate)(const void *pointer, int *ordinal);
    /* `current` is the calling thread's GPU, or -1. */
    int (*start)(int *count, int *current);
    int (*address)(int ordinal, char pci[GPU_PCI_BYTES]);
    int (*open)(int ordinal);

    /* Makes the GPU current, and lets the thread work beside the capture of a graph. */
    struct gpu_saved (*enter)(void);
    void (*leave)(struct gpu_saved saved);

    int (*kernels_load)(void);
    /* Kernels can reach pinned memory at the same address. */
    int (*allocate)(size_t bytes, bool pinned, void **memory);
    int (*share)(void *memory, char handle[GPU_HANDLE_BYTES]);
    int (*import)(const char handle[GPU_HANDLE_BYTES], void **memory);

    /* The new stream does not synchronise with the default stream. */
    int (*stream_create)(void **stream);
    int (*stream_finish)(void *stream);
    int (*stream_await)(void *stream, void *event);
    bool (*stream_is_capturing)(void *stream);
    int (*event_create)(void **event);
    int (*event_record)(void *event, void *stream);
    int (*event_test)(void *event, bool *reached);

    /* These only queue their work. Host memory must be pinned. */
    int (*copy)(void *to, const void *from, size_t bytes, void *stream);
    int (*reduce)(gcoll_type type, struct gpu_reduction work, void *stream);
    int (*move)(const struct gpu_moves *moves, int count, void *stream);
};
