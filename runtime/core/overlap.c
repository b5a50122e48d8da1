/* Finds overlapping blocks in an allgatherv or alltoallv, by sorting their address ranges. */
#include "core/overlap.h"

#include <stdlib.h>

struct range {
    uintptr_t start, end;
    bool written;
};

static bool blocks_ascend(const struct block_buffer *buffer)
{
    size_t end = 0;

    for (int i = 0; i < buffer->count; i++) {
        if (buffer->blocks.counts[i] == 0)
            continue;
        if (buffer->blocks.offsets[i] < end)
            return false;
        end = buffer->blocks.offsets[i] + buffer->blocks.counts[i];
    }
    return true;
}

static struct range *ranges_add(struct range *end, const struct block_buffer *buffer,
                                size_t element_bytes, bool written)
{
    for (int i = 0; i < buffer->count; i++) {
        uintptr_t start = (uintptr_t)buffer->base + buffer->blocks.offsets[i] * element_bytes;
        size_t bytes = buffer->blocks.counts[i] * element_bytes;

        if (bytes > 0)
            *end++ = (struct range){ start, start + bytes, written };
    }
    return end;
}

static int range_compare(const void *first, const void *second)
{
    const struct range *a = first, *b = second;

    return (a->start > b->start) - (a->start < b->start);
}

int blocks_overlap(const struct block_buffer *in, const struct block_buffer *out,
                   size_t element_bytes)
{
    if (!ranges_overlap(in->base, in->bytes, out->base, out->bytes) && blocks_ascend(out))
        return 0;
    struct range *ranges = malloc((in->count + out->count) * sizeof(*ranges));
    uintptr_t used_to = 0, written_to = 0;
    bool found = false;

    if (!ranges)
        return -1;
    const struct range *end =
        ranges_add(ranges_add(ranges, in, element_bytes, false), out, element_bytes, true);

    qsort(ranges, end - ranges, sizeof(*ranges), range_compare);
    for (const struct range *each = ranges; each < end && !found; each++) {
        found = each->start < (each->written ? used_to : written_to);
        if (each->end > used_to)
            used_to = each->end;
        if (each->written)
            written_to = each->end;
    }
    free(ranges);
    return found;
}
