/* The memory of gcoll_alloc(). The agent makes one file for each epoch of a node, in which every
 * rank has an equal part, its heap. A rank maps pieces of its heap for its program, and maps its
 * peers' heaps to reach their buffers. Pages that are never touched cost nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct allocation {
    char *start;
    size_t bytes;    /* as asked for */
    uint64_t offset; /* in the heap */
    bool is_detached;
    struct allocation *next; /* by offset */
};

/* A zeroed heap holds nothing, and can be searched. */
struct heap {
    int fd, local;
    ino_t inode;
    uint64_t bytes; /* of each rank's */
    struct allocation *first, **by_address;
    size_t count, room;
    struct heap_window {
        char *start;
        size_t bytes;
    } * windows; /* by local rank */
};

/* The size of the file: the machine's memory for each rank, as far as `ulimit -f` allows. */
uint64_t heap_file_bytes(int local_count);

/* Takes the descriptor over. These two return false with errno. */
bool heap_open(struct heap *heap, int fd, int local_count, int local);
bool heap_allocate(struct heap *heap, size_t bytes, void **memory);

/* The allocation that holds this address, or NULL. */
struct allocation *heap_find(const struct heap *heap, const void *address);
void heap_free(struct heap *heap, struct allocation *allocation);

/* Whether peers can reach these bytes, and at which offset. */
bool heap_locate(const struct heap *heap, const void *start, size_t bytes, uint64_t *offset);

/* Where those bytes of a peer's heap are mapped, for good. NULL if they cannot be. */
char *heap_reach(struct heap *heap, int local, uint64_t offset, size_t bytes);

/* Whether these bytes of an allocation share no page with other data. */
bool heap_owns_pages(const struct heap *heap, const void *start, size_t bytes);

/* Moves such bytes to private pages, where no peer's stores arrive. Peers can no longer reach the
 * allocation. False without memory. */
bool heap_detach(struct heap *heap, void *start, size_t bytes);
