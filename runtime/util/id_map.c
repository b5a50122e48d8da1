/* The ID map's chains, and the doubling that keeps them short. */
#include "util/id_map.h"

#include <stdlib.h>

static struct id_entry **bucket_of(struct id_map *map, uint64_t id)
{
    return map->buckets ? &map->buckets[id & map->mask] : &map->only_bucket;
}

void *id_map_find(struct id_map *map, uint64_t id)
{
    struct id_entry *entry = *bucket_of(map, id);

    while (entry && entry->id != id)
        entry = entry->next;
    return entry;
}

static void entry_link(struct id_entry **bucket, struct id_entry *entry)
{
    entry->next = *bucket;
    *bucket = entry;
}

void id_map_add(struct id_map *map, struct id_entry *entry)
{
    size_t mask = 2 * map->mask + 1;
    struct id_entry **grown = map->count++ > map->mask ? calloc(mask + 1, sizeof(void *)) : NULL;

    entry_link(bucket_of(map, entry->id), entry);
    if (!grown)
        return;
    for (size_t i = 0; i <= map->mask; i++) {
        while ((entry = *bucket_of(map, i))) {
            *bucket_of(map, i) = entry->next;
            entry_link(&grown[entry->id & mask], entry);
        }
    }
    free(map->buckets);
    map->buckets = grown;
    map->mask = mask;
}

void id_map_remove(struct id_map *map, const struct id_entry *entry)
{
    struct id_entry **link = bucket_of(map, entry->id);

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    map->count--;
}

void id_map_free(struct id_map *map)
{
    for (size_t i = 0; i <= map->mask; i++)
        for (struct id_entry *entry; (entry = *bucket_of(map, i)); free(entry))
            *bucket_of(map, i) = entry->next;
    free(map->buckets);
}
