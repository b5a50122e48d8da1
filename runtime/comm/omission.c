#include "comm/omission.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "comm/failure.h"

enum {
    CALLS_KEPT = 16
};

static struct omissions {
    uint64_t comm;
    uint32_t number;
    struct signature signature;
    int size, room;
    bool *empty; /* by rank in the communicator */
} calls[CALLS_KEPT];

static unsigned calls_noted;

/* Without memory, only the deadline and `gcoll status` tell. */
void omissions_note(const struct gcoll_request *request)
{
    int size = request->comm->size;

    /* The bundled algorithms carry every count. */
    if (request->choice.algorithm->scratch)
        return;
    struct omissions *call = &calls[calls_noted++ % CALLS_KEPT];

    if (call->room < size) {
        free(call->empty);
        call->empty = malloc(size * sizeof(*call->empty));
        call->room = call->empty ? size : 0;
    }
    call->comm = request->comm->id;
    call->number = request->number;
    call->signature = request->signature;
    call->size = call->empty ? size : 0;
    for (int rank = 0; rank < call->size; rank++)
        call->empty[rank] = request->shape.in.counts[rank] == 0;
}

static bool block_was_omitted(const struct gcoll_comm *comm, int world_rank,
                              const struct envelope *awaited)
{
    for (const struct omissions *call = calls; call < calls + CALLS_KEPT; call++) {
        if (call->comm != comm->id || call->number != awaited->number ||
            signature_differs(call->signature, awaited))
            continue;
        for (int rank = 0; rank < call->size; rank++)
            if (comm_world_rank(comm, rank) == world_rank)
                return call->empty[rank];
    }
    return false;
}

void omissions_check(int rank, const struct envelope *awaited)
{
    struct gcoll_comm *comm;

    LIST_FOREACH (comm, &all_comms, others)
        if (comm->id == awaited->comm && block_was_omitted(comm, rank, awaited))
            failure_for_omission(comm, rank, awaited);
}
