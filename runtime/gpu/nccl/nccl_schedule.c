/* Queues the rounds of a schedule as groups of ncclSend and ncclRecv. */
#include "gpu/nccl/nccl_schedule.h"

#include "core/overlap.h"
#include "gpu/cursor.h"
#include "gpu/nccl/nccl_use.h"

enum {
    MESSAGE_BYTES = (8 << 20) - 256,
    LANDING_ALIGNMENT = 256
};

const struct algorithm *nccl_schedule_algorithm(const struct gcoll_request *request)
{
    switch (request->call.collective) {
    case COLLECTIVE_GATHER:
        return &gather_direct;
    case COLLECTIVE_SCATTER:
        return &scatter_direct;
    case COLLECTIVE_ALLTOALL:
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

/* Whether a receive needs the staging area (`landing`) because it cannot go straight to its
 * target. */
static bool exchange_lands(const struct cursor *cursor, const struct exchange *exchange)
{
    if (exchange->sends || exchange->operand || exchange->form)
        return !exchange->sends;
    for (const struct exchange *other = cursor->exchanges; other < exchange; other++)
        if (ranges_overlap(exchange->data, exchange->bytes, other->data, other->bytes) ||
            ranges_overlap(exchange->data, exchange->bytes, other->operand, other->bytes))
            return true;
    return false;
}

/* Gives the receive's offset in the staging area, of which `used` bytes are taken. */
static size_t landing_take(const struct exchange *exchange, size_t *used)
{
    size_t offset = (*used + LANDING_ALIGNMENT - 1) / LANDING_ALIGNMENT * LANDING_ALIGNMENT +
                    exchange_skew(exchange);

    *used = offset + exchange->bytes;
    return offset;
}

static enum nccl_result group_queue(const struct cursor *cursor, char *landing)
{
    struct ncclComm *comm = cursor->request->comm->gpu.nccl->comm;
    enum nccl_result result = nccl.group_start(), ending;
    int bytes = nccl_type(GCOLL_UINT8);
    size_t used = 0;

    if (result != NCCL_SUCCESS)
        return result;
    for (const struct exchange *each = cursor->exchanges;
         each < cursor->exchanges + cursor->count && result == NCCL_SUCCESS; each++) {
        char *place = landing && exchange_lands(cursor, each) ? landing + landing_take(each, &used)
                                                              : each->data;

        result = each->sends
                     ? nccl.send(place, each->bytes, bytes, each->rank, comm, cursor->stream)
                     : nccl.recv(place, each->bytes, bytes, each->rank, comm, cursor->stream);
    }
    ending = nccl.group_end();
    return result == NCCL_SUCCESS ? ending : result;
}

static void exchanges_queue(struct cursor *cursor, bool flat)
{
    struct gcoll_comm *comm = cursor->request->comm;
    const struct exchange *end = cursor->exchanges + cursor->count, *each;
    size_t used = 0;

    for (each = cursor->exchanges; each < end && !flat; each++)
        if (exchange_lands(cursor, each))
            landing_take(each, &used);
    char *landing = used ? nccl_use_room(comm, &comm->gpu.nccl->landing, used) : NULL;

    if (nccl_use_enter(comm) &&
        nccl_use_leave(comm, "ncclSend or ncclRecv", group_queue(cursor, landing)) && landing)
        for (each = cursor->exchanges, used = 0; each < end; each++)
            if (exchange_lands(cursor, each))
                cursor_apply(cursor, each, landing + landing_take(each, &used));
    cursor->count = 0;
}

static struct choice choice_for(const struct gcoll_request *request)
{
    const struct algorithm *algorithm = nccl_schedule_algorithm(request);
    struct choice choice = cursor_choice(request, algorithm, MESSAGE_BYTES, 1);
    const size_t whole = SIZE_MAX / 2;

    if (!segment_is_flat(request, algorithm, 1))
        return choice;
    return choice_cut(&request->shape, algorithm,
                      segment_is_flat(request, algorithm, 0) ? whole : choice.head_count, whole, 1);
}

void nccl_schedule_queue(struct gcoll_request *request, void *stream)
{
    struct gcoll_comm *comm = request->comm;
    struct nccl_use *use = comm->gpu.nccl;
    struct choice choice = choice_for(request);
    struct cursor cursor;

    cursor_init(&cursor, request, stream);
    nccl_use_await_scratch(comm, stream);
    if (choice.scratch)
        cursor.scratch =
            nccl_use_room(comm, &use->scratch, choice.scratch << request->shifts[BUFFER_SCRATCH]);
    for (size_t segment = 0; segment < choice.segments && !comm->error; segment++) {
        bool flat = segment_is_flat(request, choice.algorithm, segment);

        cursor_segment(&cursor, &choice, segment);
        while (cursor_round(&cursor))
            if (!flat && cursor.count > 0)
                exchanges_queue(&cursor, false);
        if (cursor.count > 0)
            exchanges_queue(&cursor, flat);
    }
    gpu_mark(comm, &use->scratch_free, stream);
    cursor_release(&cursor);
}
