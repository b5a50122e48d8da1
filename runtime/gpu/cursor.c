/* Turns the rounds of a schedule into GPU copies, kernels and lists of messages. */
#include "gpu/cursor.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/overlap.h"

enum {
    MAX_SEGMENT_BYTES = 64 << 20,
    EXECUTOR_SCRATCH_BYTES = 32 << 20,
    MAX_MOVE_BYTES = 64 << 10
};

/* A bundled alltoall has thousands of small copies, so a kernel does many at once. The batch is
 * empty between rounds. */
static struct gpu_moves batch;
static int batched;

struct choice cursor_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                            size_t message_bytes, int executors)
{
    const struct shape *shape = &request->shape;
    size_t bytes = message_bytes * (algorithm->pieces ? algorithm->pieces(shape->layout) : 1);
    size_t body = (bytes < MAX_SEGMENT_BYTES ? bytes : MAX_SEGMENT_BYTES) / shape->element_bytes;

    if (shape->in.counts && algorithm->scratch)
        return choice_cut(shape, algorithm, request->choice.head_count, body, executors);
    while (algorithm->scratch && body > 1 &&
           algorithm->scratch(shape, body) > EXECUTOR_SCRATCH_BYTES / scratch_element_bytes(shape))
        body /= 2;
    return choice_cut(shape, algorithm, body, body, executors);
}

static char *span_address(const struct cursor *cursor, const struct span *span)
{
    const struct call *call = &cursor->request->call;
    char *buffer = span->buffer == BUFFER_IN    ? (char *)call->in
                   : span->buffer == BUFFER_OUT ? call->out
                                                : cursor->scratch;

    return buffer ? buffer + (span->offset << cursor->request->shifts[span->buffer]) : NULL;
}

static void exchange_add(struct cursor *cursor, struct exchange exchange, const struct span *span)
{
    /* An empty message only checks the call, which the job's agreement does here. */
    if (span->count == 0)
        return;
    if (cursor->count == cursor->room) {
        int room = 2 * cursor->room + 2 * PEER_WINDOW;
        struct exchange *grown = realloc(cursor->exchanges, room * sizeof(exchange));

        if (!grown) {
            failure_for_memory();
            return;
        }
        cursor->exchanges = grown;
        cursor->room = room;
    }
    exchange.phase = cursor->phase;
    exchange.data = span_address(cursor, span);
    cursor->exchanges[cursor->count++] = exchange;
}

static void cursor_send(struct round *round, int rank, int label, const struct span *from)
{
    struct cursor *cursor = (struct cursor *)round;

    exchange_add(
        cursor,
        (struct exchange){ true, rank, .label = label, .bytes = span_bytes(cursor->request, from) },
        from);
}

static void cursor_recv(struct round *round, int rank, int label, const struct span *to,
                        const struct span *operand, enum buffer sent_from)
{
    struct cursor *cursor = (struct cursor *)round;

    exchange_add(
        cursor,
        (struct exchange){ false, rank, .label = label,
                           .operand = operand ? span_address(cursor, operand) : NULL,
                           .bytes = to->count << cursor->request->shifts[sent_from],
                           .form = request_form(cursor->request, to->buffer, operand, sent_from) },
        to);
}

static void batch_flush(const struct cursor *cursor)
{
    if (batched > 0)
        gpu_check(cursor->request->comm, gpu.driver->move(&batch, batched, cursor->stream),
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

static void batch_add(const struct cursor *cursor, struct gpu_move move)
{
    for (int i = 0; i < batched; i++)
        if (move_disturbs(&move, &batch.each[i]) || move_disturbs(&batch.each[i], &move))
            batch_flush(cursor);
    batch.each[batched++] = move;
    if (batched == GPU_MAX_MOVES)
        batch_flush(cursor);
}

static void cursor_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct cursor *cursor = (struct cursor *)round;
    char *target = span_address(cursor, to), *source = span_address(cursor, from);
    size_t bytes = span_bytes(cursor->request, from);
    unsigned form = request_form(cursor->request, to->buffer, NULL, from->buffer);

    if (!target || !source || target == source)
        return;
    if (bytes <= MAX_MOVE_BYTES && !form) {
        batch_add(cursor, (struct gpu_move){ target, source, bytes, GPU_MOVE_BYTES, 0 });
    } else {
        batch_flush(cursor);
        cursor_apply(cursor, &(struct exchange){ .data = target, .bytes = bytes, .form = form },
                     source);
    }
}

static void cursor_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct cursor *cursor = (struct cursor *)round;

    batch_add(cursor,
              (struct gpu_move){ span_address(cursor, to), NULL, count, GPU_MOVE_COUNT_WRITE, 0 });
}

static void cursor_count_check(struct round *round, const struct span *from, size_t count, int rank)
{
    const struct cursor *cursor = (struct cursor *)round;
    struct gcoll_comm *comm = cursor->request->comm;

    if (!comm->gpu.fault) {
        if (!gpu_check(comm, gpu_block_take(sizeof(int32_t), true, &comm->gpu.fault), "pin memory"))
            return;
        *(int32_t *)comm->gpu.fault->memory = 0;
    }
    batch_add(cursor, (struct gpu_move){ comm->gpu.fault->memory, span_address(cursor, from), count,
                                         GPU_MOVE_COUNT_CHECK, rank + 1 });
}

void cursor_init(struct cursor *cursor, struct gcoll_request *request, void *stream)
{
    *cursor = (struct cursor){
        .round = { cursor_send, cursor_recv, cursor_copy, cursor_count_write, cursor_count_check },
        .request = request,
        .stream = stream,
    };
}

void cursor_release(struct cursor *cursor)
{
    free(cursor->exchanges);
}

void cursor_segment(struct cursor *cursor, const struct choice *choice, size_t segment)
{
    choice_plan(choice, &cursor->request->shape, segment, &cursor->schedule);
    cursor->phase = cursor->next_round = 0;
}

bool cursor_round(struct cursor *cursor)
{
    const struct schedule *schedule = &cursor->schedule;

    while (cursor->phase < schedule->count &&
           cursor->next_round == schedule->phases[cursor->phase].rounds) {
        cursor->phase++;
        cursor->next_round = 0;
    }
    if (cursor->phase == schedule->count || cursor->request->comm->error)
        return false;
    schedule->phases[cursor->phase].round(&schedule->phases[cursor->phase], cursor->next_round++,
                                          &cursor->round);
    batch_flush(cursor);
    return !cursor->request->comm->error;
}

bool cursor_apply(const struct cursor *cursor, const struct exchange *exchange, const char *source)
{
    const struct gcoll_request *request = cursor->request;
    struct gpu_reduction work = {
        exchange->data,   exchange->operand,
        source,           form_count(request, exchange->form, exchange->bytes),
        request->call.op, .how = { exchange->form, request->comm->size },
    };

    if (!exchange->operand && !exchange->form)
        return gpu_check(request->comm,
                         gpu.driver->copy(exchange->data, source, exchange->bytes, cursor->stream),
                         "copy");
    return gpu_check(request->comm, gpu.driver->reduce(request->call.type, work, cursor->stream),
                     "start a kernel");
}
