/* A map from MPI's handles to objects, which any thread may search without a lock: every MPI_Wait
 * of the program does. Its entries are therefore reused, and never freed. A zeroed map is empty. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "mpi/functions.h"

enum {
    HANDLE_BUCKET_BITS = 10
};

struct handle_entry {
    _Atomic mpi_handle handle; /* 0 while the entry is unused */
    void *object;
    struct handle_entry *next;
};

struct handle_map {
    struct handle_entry *_Atomic buckets[1 << HANDLE_BUCKET_BITS];
};

static inline size_t handle_bucket(mpi_handle handle)
{
    return handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HANDLE_BUCKET_BITS);
}

/* The acquires pair with the stores in handle_map_add(). */
static inline struct handle_entry *handle_entry_find(struct handle_map *map, size_t bucket,
                                                     mpi_handle handle)
{
    struct handle_entry *entry = atomic_load_explicit(&map->buckets[bucket], memory_order_acquire);

    while (entry && atomic_load_explicit(&entry->handle, memory_order_acquire) != handle)
        entry = entry->next;
    return entry;
}

static inline void *handle_map_find(struct handle_map *map, mpi_handle handle)
{
    struct handle_entry *entry = handle_entry_find(map, handle_bucket(handle), handle);

    return entry && handle ? entry->object : NULL;
}

/* False for lack of memory. */
bool handle_map_add(struct handle_map *map, mpi_handle handle, void *object);

/* Call it before MPI frees the handle, which another thread may then get. */
void handle_map_remove(struct handle_map *map, mpi_handle handle);
