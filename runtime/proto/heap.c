/* Allocates from a rank's heap by whole pages, first fit, and maps its peers' heaps. */
#include "proto/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    MIN_WINDOW_BYTES = 16 << 20
};

static size_t pages_for(size_t bytes)
{
    return roundup(bytes + !bytes, (size_t)getpagesize());
}

uint64_t heap_file_bytes(int local_count)
{
    struct sysinfo machine = { 0 };
    struct rlimit limit = { 0 };

    sysinfo(&machine);
    getrlimit(RLIMIT_FSIZE, &limit);
    uint64_t each =
        MIN((uint64_t)machine.totalram * machine.mem_unit, limit.rlim_cur / local_count);

    return (each - each % getpagesize()) * local_count;
}

bool heap_open(struct heap *heap, int fd, int local_count, int local)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;
    *heap = (struct heap){ fd, local, status.st_ino, status.st_size / local_count,
                           .windows = calloc(local_count, sizeof(*heap->windows)) };
    return heap->windows;
}

/* The program may have closed the descriptor, and opened a file under its number. */
static bool file_is_open(const struct heap *heap)
{
    struct stat status;
    bool is_open = fstat(heap->fd, &status) == 0 && status.st_ino == heap->inode &&
                   fcntl(heap->fd, F_GET_SEALS) > 0;

    errno = EBADF;
    return is_open;
}

static char *file_map(const struct heap *heap, int local, uint64_t offset, size_t bytes)
{
    void *start = file_is_open(heap) ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                                            heap->fd, (off_t)(local * heap->bytes + offset))
                                     : MAP_FAILED;

    return start == MAP_FAILED ? NULL : start;
}

/* How many allocations start at or below the address. */
static size_t count_up_to(const struct heap *heap, const void *address)
{
    size_t low = 0, high = heap->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if ((uintptr_t)heap->by_address[middle]->start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool index_reserve(struct heap *heap)
{
    if (heap->count < heap->room)
        return true;
    struct allocation **grown = realloc(heap->by_address, (2 * heap->room + 16) * sizeof(void *));

    if (grown) {
        heap->by_address = grown;
        heap->room = 2 * heap->room + 16;
    }
    return grown;
}

bool heap_allocate(struct heap *heap, size_t bytes, void **memory)
{
    struct allocation **link = &heap->first, *made;
    uint64_t offset = 0;

    for (; *link && (*link)->offset - offset < bytes + !bytes; link = &(*link)->next)
        offset = (*link)->offset + pages_for((*link)->bytes);
    errno = ENOMEM;
    if (bytes + !bytes > heap->bytes - offset || !index_reserve(heap) ||
        !(made = malloc(sizeof(*made))))
        return false;
    *made = (struct allocation){ file_map(heap, heap->local, offset, pages_for(bytes)), bytes,
                                 offset, .next = *link };
    if (!made->start) {
        free(made);
        return false;
    }
    size_t place = count_up_to(heap, made->start);

    memmove(heap->by_address + place + 1, heap->by_address + place,
            (heap->count++ - place) * sizeof(void *));
    heap->by_address[place] = *link = made;
    *memory = made->start;
    return true;
}

struct allocation *heap_find(const struct heap *heap, const void *address)
{
    size_t count = count_up_to(heap, address);
    struct allocation *last = count ? heap->by_address[count - 1] : NULL;

    return last && (uintptr_t)address - (uintptr_t)last->start < last->bytes + !last->bytes ? last
                                                                                            : NULL;
}

void heap_free(struct heap *heap, struct allocation *allocation)
{
    size_t place = count_up_to(heap, allocation->start) - 1, bytes = pages_for(allocation->bytes);
    struct allocation **link = &heap->first;

    memmove(heap->by_address + place, heap->by_address + place + 1,
            (--heap->count - place) * sizeof(void *));
    munmap(allocation->start, bytes);
    if (file_is_open(heap))
        fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(heap->local * heap->bytes + allocation->offset), (off_t)bytes);
    /* A peer may yet write to what was detached, so that part of the heap is never used again. */
    if (allocation->is_detached)
        return;
    while (*link != allocation)
        link = &(*link)->next;
    *link = allocation->next;
    free(allocation);
}

bool heap_locate(const struct heap *heap, const void *start, size_t bytes, uint64_t *offset)
{
    const struct allocation *allocation = heap_find(heap, start);

    if (!allocation || allocation->is_detached)
        return false;
    size_t before = (const char *)start - allocation->start;

    *offset = allocation->offset + before;
    return bytes <= allocation->bytes - before;
}

/* A shorter window stays mapped, because a message may still point into it. */
char *heap_reach(struct heap *heap, int local, uint64_t offset, size_t bytes)
{
    struct heap_window *window = &heap->windows[local];

    if (offset + bytes > window->bytes) {
        size_t wanted = MIN(roundup(2 * (offset + bytes), MIN_WINDOW_BYTES), heap->bytes);
        char *start = offset + bytes <= wanted ? file_map(heap, local, 0, wanted) : NULL;

        if (!start)
            return NULL;
        madvise(start, wanted, MADV_DONTDUMP);
        *window = (struct heap_window){ start, wanted };
    }
    return window->start + offset;
}

bool heap_owns_pages(const struct heap *heap, const void *start, size_t bytes)
{
    const struct allocation *allocation = heap_find(heap, start);
    size_t page = getpagesize();

    return allocation && (uintptr_t)start % page == 0 &&
           (bytes % page == 0 ||
            (const char *)start + bytes == allocation->start + allocation->bytes);
}

bool heap_detach(struct heap *heap, void *start, size_t bytes)
{
    size_t length = pages_for(bytes);
    void *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (copy == MAP_FAILED)
        return false;
    memcpy(copy, start, bytes);
    if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
        munmap(copy, length);
        return false;
    }
    heap_find(heap, start)->is_detached = true;
    return true;
}
