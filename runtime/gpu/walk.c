#include "gpu/walk.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/overlap.h"

enum {
    MAX_SEGMENT_BYTES = 64 << 20,
    LANE_SCRATCH_BYTES = 32 << 20,
    MAX_MOVE_BYTES = 64 << 10
};

/* A bundled alltoall has thousands of small copies, so a kernel does many at once. The batch is
 * empty between rounds. */
static struct gpu_moves batch;
static int batched;

struct choice walk_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                          size_t message_bytes, int lanes)
{
    const struct shape *shape = &request->shape;
    size_t bytes = message_bytes * (algorithm->pieces ? algorithm->pieces(shape->layout) : 1);
    size_t body = (bytes < MAX_SEGMENT_BYTES ? bytes : MAX_SEGMENT_BYTES) / shape->element_bytes;

    if (shape->in.counts && algorithm->scratch)
        return choice_cut(shape, algorithm, request->choice.head_count, body, lanes);
    while (algorithm->scratch && body > 1 &&
           algorithm->scratch(shape, body) > LANE_SCRATCH_BYTES / scratch_element_bytes(shape))
        body /= 2;
    return choice_cut(shape, algorithm, body, body, lanes);
}

static char *span_address(const struct walk *walk, const struct span *span)
{
    const struct call *call = &walk->request->call;
    char *buffer = span->buffer == BUFFER_IN    ? (char *)call->in
                   : span->buffer == BUFFER_OUT ? call->out
                                                : walk->scratch;

    return buffer ? buffer + (span->offset << walk->request->shifts[span->buffer]) : NULL;
}

static void exchange_add(struct walk *walk, struct exchange exchange, const struct span *span)
{
    /* An empty message only checks the call, which the job's agreement does here. */
    if (span->count == 0)
        return;
    if (walk->count == walk->room) {
        int room = 2 * walk->room + 2 * PEER_WINDOW;
        struct exchange *grown = realloc(walk->exchanges, room * sizeof(exchange));

        if (!grown) {
            failure_for_memory();
            return;
        }
        walk->exchanges = grown;
        walk->room = room;
    }
    exchange.phase = walk->phase;
    exchange.data = span_address(walk, span);
    walk->exchanges[walk->count++] = exchange;
}

static void walk_send(struct round *round, int rank, int label, const struct span *from)
{
    struct walk *walk = (struct walk *)round;

    exchange_add(
        walk,
        (struct exchange){ true, rank, .label = label, .bytes = span_bytes(walk->request, from) },
        from);
}

static void walk_recv(struct round *round, int rank, int label, const struct span *to,
                      const struct span *operand, enum buffer sent_from)
{
    struct walk *walk = (struct walk *)round;

    exchange_add(
        walk,
        (struct exchange){ false, rank, .label = label,
                           .operand = operand ? span_address(walk, operand) : NULL,
                           .bytes = to->count << walk->request->shifts[sent_from],
                           .form = request_form(walk->request, to->buffer, operand, sent_from) },
        to);
}

static void batch_flush(const struct walk *walk)
{
    if (batched > 0)
        gpu_check(walk->request->comm, gpu.driver->move(&batch, batched, walk->stream),
                  "start a kernel");
    batched = 0;
}

static size_t move_bytes(const struct gpu_move *move)
{
    return move->kind == GPU_MOVE_BYTES ? move->amount : sizeof(move->amount);
}

static bool move_disturbs(const struct gpu_move *writer, const struct gpu_move *other)
{
    return writer->kind != GPU_MOVE_COUNT_CHECK &&
           (ranges_overlap(writer->to, move_bytes(writer), other->to, move_bytes(other)) ||
            ranges_overlap(writer->to, move_bytes(writer), other->from, move_bytes(other)));
}

static void batch_add(const struct walk *walk, struct gpu_move move)
{
    for (int i = 0; i < batched; i++)
        if (move_disturbs(&move, &batch.each[i]) || move_disturbs(&batch.each[i], &move))
            batch_flush(walk);
    batch.each[batched++] = move;
    if (batched == GPU_MAX_MOVES)
        batch_flush(walk);
}

static void walk_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct walk *walk = (struct walk *)round;
    char *target = span_address(walk, to), *source = span_address(walk, from);
    size_t bytes = span_bytes(walk->request, from);
    unsigned form = request_form(walk->request, to->buffer, NULL, from->buffer);

    if (!target || !source || target == source)
        return;
    if (bytes <= MAX_MOVE_BYTES && !form) {
        batch_add(walk, (struct gpu_move){ target, source, bytes, GPU_MOVE_BYTES, 0 });
    } else {
        batch_flush(walk);
        walk_apply(walk, &(struct exchange){ .data = target, .bytes = bytes, .form = form },
                   source);
    }
}

static void walk_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct walk *walk = (struct walk *)round;

    batch_add(walk,
              (struct gpu_move){ span_address(walk, to), NULL, count, GPU_MOVE_COUNT_WRITE, 0 });
}

static void walk_count_check(struct round *round, const struct span *from, size_t count, int rank)
{
    const struct walk *walk = (struct walk *)round;
    struct gcoll_comm *comm = walk->request->comm;

    if (!comm->gpu.fault) {
        if (!gpu_check(comm, gpu_block_take(sizeof(int32_t), true, &comm->gpu.fault), "pin memory"))
            return;
        *(int32_t *)comm->gpu.fault->memory = 0;
    }
    batch_add(walk, (struct gpu_move){ comm->gpu.fault->memory, span_address(walk, from), count,
                                       GPU_MOVE_COUNT_CHECK, rank + 1 });
}

void walk_init(struct walk *walk, struct gcoll_request *request, void *stream)
{
    *walk = (struct walk){
        .round = { walk_send, walk_recv, walk_copy, walk_count_write, walk_count_check },
        .request = request,
        .stream = stream,
    };
}

void walk_release(struct walk *walk)
{
    free(walk->exchanges);
}

void walk_segment(struct walk *walk, const struct choice *choice, size_t segment)
{
    choice_plan(choice, &walk->request->shape, segment, &walk->schedule);
    walk->phase = walk->next_round = 0;
}

bool walk_round(struct walk *walk)
{
    const struct schedule *schedule = &walk->schedule;

    while (walk->phase < schedule->count &&
           walk->next_round == schedule->phases[walk->phase].rounds) {
        walk->phase++;
        walk->next_round = 0;
    }
    if (walk->phase == schedule->count || walk->request->comm->error)
        return false;
    schedule->phases[walk->phase].round(&schedule->phases[walk->phase], walk->next_round++,
                                        &walk->round);
    batch_flush(walk);
    return !walk->request->comm->error;
}

bool walk_apply(const struct walk *walk, const struct exchange *exchange, const char *source)
{
    const struct gcoll_request *request = walk->request;
    struct gpu_reduction work = {
        exchange->data,   exchange->operand,
        source,           form_count(request, exchange->form, exchange->bytes),
        request->call.op, .how = { exchange->form, request->comm->size },
    };

    if (!exchange->operand && !exchange->form)
        return gpu_check(request->comm,
                         gpu.driver->copy(exchange->data, source, exchange->bytes, walk->stream),
                         "copy");
    return gpu_check(request->comm, gpu.driver->reduce(request->call.type, work, walk->stream),
                     "start a kernel");
}
