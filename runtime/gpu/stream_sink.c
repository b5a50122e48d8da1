/* Turns the rounds of a schedule into GPU copies, kernels and lists of messages. */
#include "gpu/stream_sink.h"

#include <stdlib.h>

#include "core/fault/failure.h"
#include "core/overlap.h"
#include "core/store.h"

enum {
    MAX_SEGMENT_BYTES = 64 << 20,
    EXECUTOR_SCRATCH_BYTES = 32 << 20,
    MAX_MOVE_BYTES = 64 << 10
};

struct choice sink_choice(const struct gcoll_request *request, const struct algorithm *algorithm,
                          size_t message_bytes, int executors)
{
    const struct shape *shape = &request->shape;
    size_t bytes = message_bytes * (algorithm->pieces ? algorithm->pieces(shape->layout) : 1);
    size_t body = (bytes < MAX_SEGMENT_BYTES ? bytes : MAX_SEGMENT_BYTES) / shape->element_bytes;

    if (shape->in.counts && algorithm->bundles)
        return choice_cut(shape, algorithm, request->choice.head_count, body, executors);
    while (algorithm->scratch && body > 1 &&
           algorithm->scratch(shape, body) > EXECUTOR_SCRATCH_BYTES / scratch_element_bytes(shape))
        body /= 2;
    return choice_cut(shape, algorithm, body, body, executors);
}

static void exchange_add(struct sink *sink, struct exchange exchange, const struct span *span)
{
    /* An empty message only checks the call, which the job's agreement does here. */
    if (span->count == 0)
        return;
    if (sink->count == sink->room) {
        int room = 2 * sink->room + 2 * PEER_WINDOW;
        struct exchange *grown = realloc(sink->exchanges, room * sizeof(exchange));

        if (!grown) {
            failure_for_memory(sink->cursor.request->context);
            return;
        }
        sink->exchanges = grown;
        sink->room = room;
    }
    exchange.phase = sink->cursor.phase;
    exchange.data = cursor_address(&sink->cursor, span);
    sink->exchanges[sink->count++] = exchange;
}

static void sink_send(struct round *round, int rank, int label, const struct span *from)
{
    struct sink *sink = (struct sink *)round;

    exchange_add(sink,
                 (struct exchange){ true, rank, .label = label,
                                    .bytes = span_bytes(sink->cursor.request, from) },
                 from);
}

static void sink_recv(struct round *round, int rank, int label, const struct span *to,
                      const struct span *operand, enum buffer sent_from)
{
    struct sink *sink = (struct sink *)round;

    exchange_add(sink,
                 (struct exchange){
                     false, rank, .label = label, .operand = cursor_address(&sink->cursor, operand),
                     .bytes = to->count << sink->cursor.request->shifts[sent_from],
                     .form = request_form(sink->cursor.request, to->buffer, operand, sent_from) },
                 to);
}

static void moves_flush(const struct sink *sink)
{
    struct gpu_context *own = gpu_context_of(sink->cursor.request->context);
    int count = own->move_count;

    /* First, because another thread may collect moves while the lock is released. */
    own->move_count = 0;
    if (count > 0)
        gpu_move(sink->cursor.request->comm, own->moves, count, sink->stream);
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

static void moves_add(const struct sink *sink, struct gpu_move move)
{
    struct gpu_context *own = gpu_context_of(sink->cursor.request->context);

    for (int i = 0; i < own->move_count; i++)
        if (move_disturbs(&move, &own->moves.each[i]) || move_disturbs(&own->moves.each[i], &move))
            moves_flush(sink);
    own->moves.each[own->move_count++] = move;
    if (own->move_count == GPU_MAX_MOVES)
        moves_flush(sink);
}

static void sink_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct sink *sink = (struct sink *)round;
    char *target = cursor_address(&sink->cursor, to), *source = cursor_address(&sink->cursor, from);
    size_t bytes = span_bytes(sink->cursor.request, from);
    unsigned form = request_form(sink->cursor.request, to->buffer, NULL, from->buffer);

    if (!target || !source || target == source)
        return;
    if (bytes <= MAX_MOVE_BYTES && !form) {
        moves_add(sink, (struct gpu_move){ target, source, bytes, GPU_MOVE_BYTES, 0 });
    } else {
        moves_flush(sink);
        sink_apply(sink, &(struct exchange){ .data = target, .bytes = bytes, .form = form },
                   source);
    }
}

static void sink_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct sink *sink = (struct sink *)round;

    moves_add(sink, (struct gpu_move){ cursor_address(&sink->cursor, to), NULL, count,
                                       GPU_MOVE_COUNT_WRITE, 0 });
}

static void sink_count_check(struct round *round, const struct span *from, size_t count, int rank)
{
    const struct sink *sink = (struct sink *)round;
    struct gcoll_comm *comm = sink->cursor.request->comm;

    if (!comm->gpu->fault) {
        if (!gpu_check(comm, gpu_block_take(sizeof(int32_t), true, &comm->gpu->fault),
                       "pin memory"))
            return;
        *(int32_t *)comm->gpu->fault->memory = 0;
    }
    moves_add(sink,
              (struct gpu_move){ comm->gpu->fault->memory, cursor_address(&sink->cursor, from),
                                 count, GPU_MOVE_COUNT_CHECK, rank + 1 });
}

void sink_init(struct sink *sink, struct gcoll_request *request, struct gpu_stream stream,
               char *scratch)
{
    *sink = (struct sink){
        .cursor.round = { sink_send, sink_recv, sink_copy, sink_count_write, sink_count_check },
        .cursor.request = request,
        .stream = stream,
    };
    cursor_forget(&sink->cursor);
    cursor_set_buffers(&sink->cursor, scratch);
}

void sink_release(struct sink *sink)
{
    free(sink->exchanges);
}

bool sink_round(struct sink *sink)
{
    const struct phase *phase = cursor_phase(&sink->cursor);

    if (!phase || sink->cursor.request->comm->error)
        return false;
    phase->round(phase, sink->cursor.next_round++, &sink->cursor.round);
    moves_flush(sink);
    return !sink->cursor.request->comm->error;
}

bool sink_apply(const struct sink *sink, const struct exchange *exchange, const char *source)
{
    const struct gcoll_request *request = sink->cursor.request;
    struct gpu_reduction work = {
        exchange->data,   exchange->operand,
        source,           form_count(request, exchange->form, exchange->bytes),
        request->call.op, .how = { exchange->form, request->comm->size },
    };

    if (!exchange->operand && !exchange->form)
        return gpu_copy(request->comm, exchange->data, source, exchange->bytes, sink->stream);
    return gpu_reduce(request->comm, request->call.type, work, sink->stream);
}
