/* Adds and removes the entries of a handle map. */
#include "mpi/handle_map.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

bool handle_map_add(struct handle_map *map, mpi_handle handle, void *object)
{
    size_t bucket = handle_bucket(handle);

    pthread_mutex_lock(&adding);
    struct handle_entry *entry = handle_entry_find(map, bucket, 0);

    if (!entry && (entry = calloc(1, sizeof(*entry)))) {
        entry->next = map->buckets[bucket];
        map->buckets[bucket] = entry;
    }
    if (entry) {
        entry->object = object;
        entry->handle = handle;
    }
    pthread_mutex_unlock(&adding);
    return entry;
}

void handle_map_remove(struct handle_map *map, mpi_handle handle)
{
    struct handle_entry *entry = handle_entry_find(map, handle_bucket(handle), handle);

    if (entry)
        entry->handle = 0;
}
