/* Runs the allreduce of a pair on shared buffers: see pair.h. */
#include "core/pair.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "core/p2p/transfer.h"
#include "util/clock.h"
#include "util/nt_copy.h"

enum {
    /* The offers cost a call on other memory 2% here. */
    MIN_BYTES = 128 << 10,
    BLOCK_BYTES = 2 << 10,
    WITHDRAWAL_MS = 20,
    LABEL_OFFER = MAX_PHASES << 24,
    LABEL_DONE,
    LABEL_HELPED,
    LABEL_NEVER,
};

static size_t call_bytes(const struct gcoll_request *request)
{
    return request->call.count << request->shifts[BUFFER_IN];
}

bool pair_applies(const struct gcoll_request *request)
{
    return request->call.collective == COLLECTIVE_ALLREDUCE && request->comm->size == 2 &&
           !request->comm->layout.networked && !request->shape.partial_bytes &&
           call_bytes(request) >= MIN_BYTES;
}

static int peer_local(const struct gcoll_request *request)
{
    const struct gcoll_comm *comm = request->comm;

    return table_ranks(comm->context->table)[comm_world_rank(comm, !comm->rank)].local;
}

/* A rank exposes one output at a time. */
static void offer_make(struct gcoll_request *request)
{
    struct context *context = request->context;
    struct pair_offer *own = &request->pair.own;
    size_t bytes = call_bytes(request);

    *own = (struct pair_offer){ 0 };
    if (heap_locate(&context->heap, request->call.in, bytes, &own->in) &&
        heap_locate(&context->heap, request->call.out, bytes, &own->out) &&
        heap_owns_pages(&context->heap, request->call.out, bytes) && !context->state->exposed) {
        own->token = ++context->p2p.rounds * MAX_LOCAL_TASKS + context->local;
        atomic_store_explicit(&context->state->exposed, own->token, memory_order_release);
    }
}

static void block_reduce(const struct gcoll_request *request, const char *their_in, char *their_out,
                         size_t at, size_t bytes)
{
    _Alignas(64) char block[BLOCK_BYTES];
    char *own_out = (char *)request->call.out + at;

    request->reduce(request->outgrows_cache ? block : own_out, (const char *)request->call.in + at,
                    their_in + at, bytes >> request->shifts[BUFFER_IN]);
    if (!request->outgrows_cache) {
        memcpy(their_out + at, own_out, bytes);
        return;
    }
    /* Fetching the next block now overlaps memory's reads with these writes. */
    for (size_t line = 0; line < bytes; line += 64) {
        __builtin_prefetch((const char *)request->call.in + at + BLOCK_BYTES + line);
        __builtin_prefetch(their_in + at + BLOCK_BYTES + line);
        stream_copy(own_out + line, block + line, MIN(bytes - line, 64));
        stream_copy(their_out + at + line, block + line, MIN(bytes - line, 64));
    }
}

/* False if the peer has withdrawn its offer, so that what was read of its input may be anything. */
static bool half_reduce(struct gcoll_request *request, int half, const char *their_in,
                        char *their_out)
{
    struct context *context = request->context;
    const struct rank_state *peer = shared_state(context->memory, peer_local(request));
    uint64_t token = request->pair.theirs.token;
    size_t middle = call_bytes(request) / 2 / BLOCK_BYTES * BLOCK_BYTES;
    size_t end = half ? call_bytes(request) : middle;

    /* pair_withdraw() does the reverse, so one of the two notices. */
    context->state->writing = token;
    for (size_t at = half ? middle : 0; at < end && peer->exposed == token; at += BLOCK_BYTES)
        block_reduce(request, their_in, their_out, at, MIN(end - at, BLOCK_BYTES));
    stream_fence();
    atomic_store_explicit(&context->state->writing, 0, memory_order_release);
    atomic_thread_fence(memory_order_acquire);
    return peer->exposed == token;
}

/* Sends the peer a message and receives its like. True if that has ended already. */
static bool exchange(struct gcoll_request *request, struct batch *batch, uint32_t label,
                     const void *own, void *theirs, size_t bytes)
{
    struct envelope envelope = request_envelope(request, label, request->starts, 0);

    batch->pending = 1;
    batch->streams = false;
    batch->round = 0;
    if (label != LABEL_NEVER)
        transfer_send(batch, !request->comm->rank, &envelope, own, bytes);
    transfer_recv(batch, !request->comm->rank, &envelope, theirs, NULL, bytes, 0);
    return --batch->pending == 0;
}

/* Reduces a half if this rank can. Then tells the peer whether it could, and waits for the same. */
static bool reduction_run(struct gcoll_request *request, struct batch *batch, int half,
                          uint32_t label)
{
    struct heap *heap = &request->context->heap;
    struct pair *pair = &request->pair;
    int peer = peer_local(request);
    const char *in =
        pair->reaches ? heap_reach(heap, peer, pair->theirs.in, call_bytes(request)) : NULL;
    char *out = in ? heap_reach(heap, peer, pair->theirs.out, call_bytes(request)) : NULL;

    pair->reaches = out;
    /* A peer that has withdrawn has failed the communicator, and this rank is about to be told. */
    if (out && !half_reduce(request, half, in, out))
        label = LABEL_NEVER;
    return exchange(request, batch, label, &pair->reaches, &pair->peer_reaches, sizeof(bool));
}

enum pair_outcome pair_advance(struct gcoll_request *request, struct batch *batch)
{
    struct pair *pair = &request->pair;

    for (bool goes_on = true; goes_on && !request->comm->error;) {
        batch_finish(batch);
        if (pair->stage == PAIR_BEGINNING) {
            offer_make(request);
            pair->stage = PAIR_OFFERED;
            goes_on =
                exchange(request, batch, LABEL_OFFER, &pair->own, &pair->theirs, sizeof(pair->own));
        } else if (pair->stage == PAIR_OFFERED && pair->own.token && pair->theirs.token) {
            pair->stage = PAIR_REDUCED;
            pair->reaches = true;
            goes_on = reduction_run(request, batch, request->comm->rank, LABEL_DONE);
        } else if (pair->stage == PAIR_REDUCED && pair->reaches != pair->peer_reaches) {
            pair->stage = PAIR_HELPED;
            goes_on = reduction_run(request, batch, !request->comm->rank, LABEL_HELPED);
        } else {
            bool is_done = pair->stage != PAIR_OFFERED && (pair->reaches || pair->peer_reaches);

            /* The peer has done, or never begins. */
            if (pair->own.token)
                atomic_store_explicit(&request->context->state->exposed, 0, memory_order_release);
            pair->own.token = 0;
            pair->stage = PAIR_IDLE;
            return is_done ? PAIR_DONE : PAIR_FALLS_BACK;
        }
    }
    return PAIR_WAITS;
}

/* False without memory. A NIC would go on using the old pages, so the prepared requests must
 * register their buffers again. A running one cannot be using this output. */
static bool output_detach(const struct gcoll_request *request)
{
    struct context *context = request->context;
    const struct gcoll_request *each;
    const struct gcoll_comm *comm;

    if (!heap_detach(&context->heap, request->call.out, call_bytes(request)))
        return false;
    LIST_FOREACH (comm, &context->comms.all, others)
        LIST_FOREACH (each, &comm->prepared, other_prepared)
            if (!each->running)
                transfers_deregister(context, each);
    return true;
}

void pair_withdraw(struct gcoll_request *request)
{
    struct context *context = request->context;
    uint64_t token = request->pair.own.token;

    request->pair.stage = PAIR_IDLE;
    request->pair.own.token = 0;
    if (!token)
        return;
    const struct rank_state *peer = shared_state(context->memory, peer_local(request));
    int64_t limit_ms = clock_ms() + WITHDRAWAL_MS;

    context->state->exposed = 0;
    /* A peer that is stopped within a block would finish it whenever it is continued. */
    while (peer->writing == token && !peer->ended &&
           !(clock_ms() > limit_ms && output_detach(request)))
        sched_yield();
}
