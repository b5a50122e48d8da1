/* The cursor's sink on the host: turns each round's symbolic operations into transfers and
 * copies. */
#include "core/executor.h"

#include <string.h>

#include "core/callback.h"
#include "core/fault/mismatch.h"
#include "core/pair.h"
#include "core/store.h"

enum {
    PHASE_SHIFT = 24,
    SEGMENT_BITS = 20
};

/* Messages of a collective may overtake each other on several rails, so each has its own envelope.
 * Point-to-point messages keep their order instead. */
static struct envelope envelope_of(const struct executor *executor, int label, size_t block_count)
{
    const struct gcoll_request *request = executor->cursor.request;

    if (collective_is_point_to_point(request->call.collective))
        return request_envelope(request, ROUND_POINT_TO_POINT, 0, 0);
    return request_envelope(request, executor->cursor.phase << PHASE_SHIFT | label, executor->piece,
                            block_count);
}

static void executor_send(struct round *round, int rank, int label, const struct span *from)
{
    struct executor *executor = (struct executor *)round;
    const struct cursor *cursor = &executor->cursor;
    const struct gcoll_request *request = cursor->request;
    struct envelope envelope =
        envelope_of(executor, label, cursor_block_count(cursor, request->shape.in.counts, rank));

    transfer_send(&executor->batch, rank, &envelope, cursor_address(cursor, from),
                  span_bytes(request, from));
}

static void executor_recv(struct round *round, int rank, int label, const struct span *to,
                          const struct span *operand, enum buffer sent_from)
{
    struct executor *executor = (struct executor *)round;
    const struct cursor *cursor = &executor->cursor;
    const struct gcoll_request *request = cursor->request;
    struct envelope envelope =
        envelope_of(executor, label, cursor_block_count(cursor, request->shape.out.counts, rank));

    transfer_recv(&executor->batch, rank, &envelope, cursor_address(cursor, to),
                  cursor_address(cursor, operand), to->count << request->shifts[sent_from],
                  request_form(request, to->buffer, operand, sent_from));
}

static void executor_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct executor *executor = (struct executor *)round;
    const struct gcoll_request *request = executor->cursor.request;
    char *target = cursor_address(&executor->cursor, to),
         *source = cursor_address(&executor->cursor, from);

    if (target && source && target != source)
        store(request, executor->batch.streams,
              request_form(request, to->buffer, NULL, from->buffer), target, NULL, source,
              span_bytes(request, from));
}

static void executor_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct cursor *cursor = (struct cursor *)round;
    uint64_t value = count | (uint64_t)cursor->request->vote << VOTE_SHIFT;

    memcpy(cursor_address(cursor, to), &value, sizeof(value));
}

static void vote_take(struct gcoll_request *request, unsigned vote)
{
    votes_add(&request->votes, vote);
    if (request->votes.count == request->comm->size) {
        choice_extend_head(&request->choice, &request->shape, votes_result(&request->votes));
        request->votes = (struct votes){ 0 };
    }
}

static void executor_count_check(struct round *round, const struct span *from, size_t count,
                                 int rank)
{
    const struct cursor *cursor = (struct cursor *)round;
    uint64_t value;

    memcpy(&value, cursor_address(cursor, from), sizeof(value));
    if (cursor->request->choice.voted_count)
        vote_take(cursor->request, value >> VOTE_SHIFT);
    value &= (UINT64_C(1) << VOTE_SHIFT) - 1;
    if (value != count)
        mismatch_in_count(cursor->request, comm_world_rank(cursor->request->comm, rank), value,
                          count);
}

void executors_init(struct gcoll_request *request)
{
    request->pair.applies = pair_applies(request);
    if (request->choice.voted_count)
        request->vote = head_vote(&request->shape);
    for (int i = 0; i < request->choice.executors; i++) {
        struct executor *executor = &request->executors[i];

        executor->cursor.round = (struct round){ executor_send, executor_recv, executor_copy,
                                                 executor_count_write, executor_count_check };
        executor->cursor.request = request;
        cursor_forget(&executor->cursor);
        batch_init(&executor->batch, request, request);
    }
}

static bool segment_take(struct executor *executor)
{
    struct gcoll_request *request = executor->cursor.request;

    if (request->next_segment == request->choice.segments)
        return false;
    size_t segment = request->next_segment++;

    cursor_seek(&executor->cursor, &request->choice, segment);
    executor->piece = request->starts << SEGMENT_BITS | (segment & ((1U << SEGMENT_BITS) - 1));
    return true;
}

static void request_end(struct gcoll_request *request)
{
    request->running = 0;
    request->result = request->comm->error;
    LIST_REMOVE(request, others);
    status_page_end(request);
    profile_end(request);
    request->missed_ms = 0;
    if (request->callback)
        callback_fall_due(request);
    context_wake(request->context);
}

/* Returns false if the executor has to wait. A failed communicator's executors wait to be
 * cancelled. */
static bool segment_run(struct executor *executor)
{
    struct cursor *cursor = &executor->cursor;
    struct batch *batch = &executor->batch;

    while (!cursor->request->comm->error) {
        if (batch->first)
            batch_finish(batch);
        const struct phase *phase = cursor_phase(cursor);

        if (!phase)
            return true;
        batch->streams = cursor->request->outgrows_cache &&
                         cursor->phase == cursor->schedule.count - 1 &&
                         cursor->next_round == phase->rounds - 1;
        /* The extra count keeps the batch off the ready list while the round is being posted. */
        batch->pending = 1;
        batch->round = ++cursor->request->context->p2p.rounds;
        phase->round(phase, cursor->next_round++, &cursor->round);
        if (--batch->pending > 0)
            break;
    }
    return false;
}

static void executor_run(struct executor *executor)
{
    struct gcoll_request *request = executor->cursor.request;

    while (segment_run(executor)) {
        if (!segment_take(executor)) {
            if (--request->running == 0)
                request_end(request);
            return;
        }
    }
}

static inline void schedule_start(struct gcoll_request *request)
{
    request->next_segment = 0;
    for (int i = 0; i < request->choice.executors; i++) {
        struct executor *executor = &request->executors[i];

        cursor_set_buffers(&executor->cursor,
                           request->scratch ? request->scratch + i * executor_scratch_bytes(request)
                                            : NULL);
        if (!segment_take(executor))
            break;
        request->running++;
        executor_run(executor);
    }
    if (--request->running == 0)
        request_end(request);
}

static void pair_run(struct gcoll_request *request)
{
    enum pair_outcome outcome = pair_advance(request, &request->executors[0].batch);

    if (outcome == PAIR_DONE)
        request_end(request);
    else if (outcome == PAIR_FALLS_BACK)
        schedule_start(request);
}

void executors_start(struct gcoll_request *request)
{
    if (request->pair.applies) {
        request->pair.stage = PAIR_BEGINNING;
        pair_run(request);
    } else if (!request->probe.source) {
        schedule_start(request);
    } else if (probe_start(request, &request->executors[0].batch)) {
        request_end(request);
    }
}

void executors_run_ready(struct context *context)
{
    for (struct batch *batch; (batch = context->p2p.ready);) {
        context->p2p.ready = batch->next_ready;
        if (batch->request->pair.stage)
            pair_run(batch->request);
        else if (batch->request->probe.source)
            request_end(batch->request);
        else
            executor_run((struct executor *)((char *)batch - offsetof(struct executor, batch)));
    }
}

void request_cancel(struct gcoll_request *request)
{
    struct batch *batch;

    LIST_FOREACH (batch, &request->batches, others)
        batch_cancel(batch);
    pair_withdraw(request);
    probe_withdraw(request);
    request_end(request);
}
