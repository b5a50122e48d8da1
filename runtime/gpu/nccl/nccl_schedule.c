/* Queues the rounds of a schedule as groups of ncclSend and ncclRecv. */
#include "gpu/nccl/nccl_schedule.h"

#include <limits.h>

#include "core/overlap.h"
#include "gpu/nccl/nccl_use.h"
#include "gpu/stream_sink.h"

enum {
    MESSAGE_BYTES = (8 << 20) - 256,
    STAGING_ALIGNMENT = 256
};

/* NCCL's connections are its own, so the budget of links does not apply. */
static const struct algorithm *algorithm_without_budget(const struct gcoll_request *request)
{
    struct layout layout = request->comm->layout;
    struct shape shape = request->shape;

    layout_set_budget(&layout, INT_MAX);
    shape.layout = &layout;
    return choice_make(&shape, &request->comm->selection).algorithm;
}

const struct algorithm *nccl_schedule_algorithm(const struct gcoll_request *request)
{
    switch (request->call.collective) {
    case COLLECTIVE_GATHER:
        return &gather_direct;
    case COLLECTIVE_SCATTER:
        return &scatter_direct;
    case COLLECTIVE_ALLTOALL:
        return request->comm->layout.networked ? algorithm_without_budget(request)
                                               : &alltoall_pairwise;
    case COLLECTIVE_ALLTOALLV:
        return request->comm->layout.networked ? request->choice.algorithm : &alltoall_pairwise;
    default:
        return request->choice.algorithm;
    }
}

/* Whether the segment's messages are independent, so that NCCL may have them all at once. */
static bool segment_is_flat(const struct gcoll_request *request, const struct algorithm *algorithm,
                            size_t segment)
{
    if (algorithm == &gather_direct || algorithm == &scatter_direct)
        return true;
    return !request->call.in_place &&
           (algorithm == &alltoall_pairwise || (request->shape.in.counts && segment > 0));
}

/* Whether a receive needs the staging area because it cannot go straight to its target. */
static bool exchange_is_staged(const struct sink *sink, const struct exchange *exchange)
{
    if (exchange->sends || exchange->operand || exchange->form)
        return !exchange->sends;
    for (const struct exchange *other = sink->exchanges; other < exchange; other++)
        if (ranges_overlap(exchange->data, exchange->bytes, other->data, other->bytes) ||
            ranges_overlap(exchange->data, exchange->bytes, other->operand, other->bytes))
            return true;
    return false;
}

/* Gives the receive's offset in the staging area, of which `used` bytes are taken. */
static size_t staging_take(const struct exchange *exchange, size_t *used)
{
    size_t offset = (*used + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT +
                    exchange_skew(exchange);

    *used = offset + exchange->bytes;
    return offset;
}

static enum nccl_result group_queue(const struct sink *sink, char *staging)
{
    struct ncclComm *comm = sink->cursor.request->comm->gpu->nccl->comm;
    enum nccl_result result = nccl.group_start(), ending;
    int bytes = nccl_type(GCOLL_UINT8);
    size_t used = 0;

    if (result != NCCL_SUCCESS)
        return result;
    for (const struct exchange *each = sink->exchanges;
         each < sink->exchanges + sink->count && result == NCCL_SUCCESS; each++) {
        char *place = staging && exchange_is_staged(sink, each)
                          ? staging + staging_take(each, &used)
                          : each->data;

        result =
            each->sends
                ? nccl.send(place, each->bytes, bytes, each->rank, comm, nccl_stream(sink->stream))
                : nccl.recv(place, each->bytes, bytes, each->rank, comm, nccl_stream(sink->stream));
    }
    ending = nccl.group_end();
    return result == NCCL_SUCCESS ? ending : result;
}

static void exchanges_queue(struct sink *sink, bool flat)
{
    struct gcoll_comm *comm = sink->cursor.request->comm;
    const struct exchange *end = sink->exchanges + sink->count, *each;
    size_t used = 0;

    for (each = sink->exchanges; each < end && !flat; each++)
        if (exchange_is_staged(sink, each))
            staging_take(each, &used);
    char *staging = used ? nccl_use_room(comm, &comm->gpu->nccl->staging, used) : NULL;

    if (nccl_use_enter(comm) &&
        nccl_use_leave(comm, "ncclSend or ncclRecv", group_queue(sink, staging)) && staging)
        for (each = sink->exchanges, used = 0; each < end; each++)
            if (exchange_is_staged(sink, each))
                sink_apply(sink, each, staging + staging_take(each, &used));
    sink->count = 0;
}

static struct choice choice_for(const struct gcoll_request *request)
{
    const struct algorithm *algorithm = nccl_schedule_algorithm(request);
    struct choice choice = sink_choice(request, algorithm, MESSAGE_BYTES, 1);
    const size_t whole = SIZE_MAX / 2;

    if (!segment_is_flat(request, algorithm, 1))
        return choice;
    return choice_cut(&request->shape, algorithm,
                      segment_is_flat(request, algorithm, 0) ? whole : choice.head_count, whole, 1);
}

void nccl_schedule_queue(struct gcoll_request *request, struct gpu_stream stream)
{
    struct gcoll_comm *comm = request->comm;
    struct nccl_use *use = comm->gpu->nccl;
    struct choice choice = choice_for(request);
    struct sink sink;

    nccl_use_await_scratch(comm, stream);
    sink_init(&sink, request, stream,
              choice.scratch ? nccl_use_room(comm, &use->scratch,
                                             choice.scratch << request->shifts[BUFFER_SCRATCH])
                             : NULL);
    for (size_t segment = 0; segment < choice.segments && !comm->error; segment++) {
        bool flat = segment_is_flat(request, choice.algorithm, segment);

        cursor_seek(&sink.cursor, &choice, segment);
        while (sink_round(&sink))
            if (!flat && sink.count > 0)
                exchanges_queue(&sink, false);
        if (sink.count > 0)
            exchanges_queue(&sink, flat);
    }
    gpu_mark(comm, &use->scratch_free, stream);
    sink_release(&sink);
}
