/* The capability exchange: an allgather of each rank's GPU identity and NCCL features. */
#include "gpu/nccl/capabilities.h"

#include <stdlib.h>

#include "core/submit.h"
#include "gpu/nccl/nccl.h"
#include "util/bits.h"

struct entry {
    uint64_t gpu;
    int32_t rank;
    uint8_t able, scalable, splits, reserved;
};

static int entry_compare(const void *first, const void *second)
{
    const struct entry *a = first, *b = second;

    return a->gpu != b->gpu ? (a->gpu > b->gpu) - (a->gpu < b->gpu) : a->rank - b->rank;
}

static struct capabilities entries_count(struct entry *entries, int size)
{
    struct capabilities capabilities = { -1, { -1, -1 }, true, true };

    for (int rank = size - 1; rank >= 0; rank--) {
        capabilities.unable = entries[rank].able ? capabilities.unable : rank;
        capabilities.scalable &= entries[rank].scalable;
        capabilities.splits &= entries[rank].splits;
    }
    qsort(entries, size, sizeof(*entries), entry_compare);
    for (int i = 1; i < size && capabilities.sharers[0] < 0; i++) {
        if (entries[i].gpu == entries[i - 1].gpu) {
            capabilities.sharers[0] = entries[i - 1].rank;
            capabilities.sharers[1] = entries[i].rank;
        }
    }
    return capabilities;
}

int capabilities_exchange(struct gcoll_comm *comm, bool able, const struct call *stands_for,
                          struct capabilities *capabilities)
{
    struct entry own = { .rank = comm->rank }, *entries = malloc(comm->size * sizeof(own));
    gcoll_request *request = NULL;

    if (!entries)
        return fail_for_memory();
    if (able)
        own =
            (struct entry){ id_derive(gpu.identity,
                                      table_ranks(comm->context->table)[comm->context->rank].node),
                            comm->rank,
                            true,
                            nccl.init_scalable != NULL,
                            nccl.split != NULL,
                            0 };
    struct call call = { COLLECTIVE_ALLGATHER, GCOLL_UINT8,    .count = sizeof(own),
                         .in = &own,           .out = entries, .stands_for = stands_for };
    int result = request_submit(comm, &call, &request);

    if (result == GCOLL_OK && (result = gcoll_start(request)) == GCOLL_OK &&
        (result = gcoll_wait(request)) == GCOLL_OK)
        *capabilities = entries_count(entries, comm->size);
    gcoll_request_free(request);
    free(entries);
    return result;
}
