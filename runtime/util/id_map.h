/* A hash table of entries by a 64-bit ID that is already well mixed, as those of id_derive() are.
 * An entry is the first member of its owner. A zeroed map is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct id_entry {
    struct id_entry *next;
    uint64_t id;
};

struct id_map {
    struct id_entry **buckets, *only_bucket; /* the second serves until the first is allocated */
    size_t mask, count;
};

/* The entry's owner, or NULL. */
void *id_map_find(struct id_map *map, uint64_t id);

/* Never fails: without memory to grow, the map only becomes slower. */
void id_map_add(struct id_map *map, struct id_entry *entry);
void id_map_remove(struct id_map *map, const struct id_entry *entry);

/* Calls free() on every entry's owner, and releases the buckets. */
void id_map_free(struct id_map *map);
