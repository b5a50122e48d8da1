/* Runs schedules on host buffers: turns each round's symbolic operations into transfers and
 * copies. */
#include "core/executor.h"

#include <string.h>

#include "core/comm.h"
#include "core/fault/mismatch.h"
#include "core/p2p/transfer.h"
#include "core/progress.h"
#include "core/status_page.h"

enum {
    PHASE_SHIFT = 24,
    SEGMENT_BITS = 20
};

struct request_list running_requests;
struct executor *ready_executors;

static char *span_address(const struct executor *executor, const struct span *span)
{
    char *buffer = executor->buffers[span->buffer];

    return buffer ? buffer + (span->offset << executor->request->shifts[span->buffer]) : NULL;
}

/* Messages of a collective may overtake each other on several rails, so each has its own envelope.
 * Point-to-point messages keep their order instead. */
static struct envelope envelope_of(const struct executor *executor, int label)
{
    const struct gcoll_request *request = executor->request;
    bool paired = collective_is_point_to_point(request->call.collective);

    return (struct envelope){
        .comm = request->comm->id,
        .number = request->number,
        .step = paired ? STEP_POINT_TO_POINT : (uint32_t)(executor->phase << PHASE_SHIFT | label),
        .piece = paired ? 0 : executor->piece,
        .call = request->signature.call,
        .extent = request->signature.extent,
        .history = request->history,
    };
}

/* An alltoallv block that is not bundled carries its count in the envelope. The lengths of its
 * segments would not reveal counts that differ by whole segments. */
static void envelope_add_count(struct envelope *envelope, const struct executor *executor,
                               size_t count)
{
    if (executor->schedule.segment.index > 0 || !executor->request->choice.algorithm->scratch)
        envelope->extent |= count;
}

static void executor_send(struct round *round, int rank, int label, const struct span *from)
{
    struct executor *executor = (struct executor *)round;
    struct peer *peer = peer_get(comm_world_rank(executor->request->comm, rank));
    struct envelope envelope = envelope_of(executor, label);

    if (executor->request->shape.in.counts)
        envelope_add_count(&envelope, executor, executor->request->shape.in.counts[rank]);
    if (peer)
        transfer_send(executor, peer, &envelope, span_address(executor, from),
                      span_bytes(executor->request, from));
}

static void executor_recv(struct round *round, int rank, int label, const struct span *to,
                          const struct span *operand, enum buffer sent_from)
{
    struct executor *executor = (struct executor *)round;
    struct peer *peer = peer_get(comm_world_rank(executor->request->comm, rank));
    struct envelope envelope = envelope_of(executor, label);

    if (executor->request->shape.in.counts)
        envelope_add_count(&envelope, executor, executor->request->shape.out.counts[rank]);
    if (peer)
        transfer_recv(executor, peer, &envelope, span_address(executor, to),
                      operand ? span_address(executor, operand) : NULL,
                      to->count << executor->request->shifts[sent_from],
                      request_form(executor->request, to->buffer, operand, sent_from));
}

static void executor_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct executor *executor = (struct executor *)round;
    char *target = span_address(executor, to), *source = span_address(executor, from);

    if (target && source && target != source)
        executor_apply(executor, request_form(executor->request, to->buffer, NULL, from->buffer),
                       target, NULL, source, span_bytes(executor->request, from));
}

static void executor_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct executor *executor = (struct executor *)round;
    uint64_t value = count;

    memcpy(executor->buffers[to->buffer] + (to->offset << executor->request->shifts[to->buffer]),
           &value, sizeof(value));
}

static void executor_count_check(struct round *round, const struct span *from, size_t count,
                                 int rank)
{
    const struct executor *executor = (struct executor *)round;
    const struct gcoll_request *request = executor->request;
    uint64_t value;

    memcpy(&value,
           executor->buffers[from->buffer] + (from->offset << request->shifts[from->buffer]),
           sizeof(value));
    if (value != count)
        mismatch_in_count(request, comm_world_rank(request->comm, rank), value, count);
}

void executors_init(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.executors; i++) {
        struct executor *executor = &request->executors[i];

        executor->round = (struct round){ executor_send, executor_recv, executor_copy,
                                          executor_count_write, executor_count_check };
        executor->request = request;
        executor->round_first = NULL;
        executor->round_end = &executor->round_first;
    }
    executors_forget_schedules(request);
}

void executors_forget_schedules(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.executors; i++)
        request->executors[i].schedule.segment.index = SIZE_MAX;
}

static bool segment_take(struct executor *executor)
{
    struct gcoll_request *request = executor->request;

    if (request->next_segment == request->choice.segments)
        return false;
    size_t segment = request->next_segment++;

    /* A short call finds its schedule still there from the last run. */
    if (executor->schedule.segment.index != segment)
        choice_plan(&request->choice, &request->shape, segment, &executor->schedule);
    executor->piece = request->starts << SEGMENT_BITS | (segment & ((1U << SEGMENT_BITS) - 1));
    executor->phase = executor->next_round = 0;
    return true;
}

static void request_end(struct gcoll_request *request)
{
    request->running = 0;
    request->result = request->comm->error;
    LIST_REMOVE(request, others);
    status_page_end(request);
    progress_announce();
}

/* Returns false if the executor has to wait. A failed communicator's executors wait to be
 * cancelled. */
static bool segment_run(struct executor *executor)
{
    const struct schedule *schedule = &executor->schedule;

    while (!executor->request->comm->error) {
        if (executor->round_first)
            transfers_finish(executor);
        while (executor->next_round == schedule->phases[executor->phase].rounds) {
            executor->next_round = 0;
            if (++executor->phase == schedule->count)
                return true;
        }
        const struct phase *phase = &schedule->phases[executor->phase];

        executor->streams = executor->request->outgrows_cache &&
                            executor->phase == schedule->count - 1 &&
                            executor->next_round == phase->rounds - 1;
        /* The extra count keeps the executor off the ready list while the round is being posted. */
        executor->pending = 1;
        phase->round(phase, executor->next_round++, &executor->round);
        if (--executor->pending > 0)
            break;
    }
    return false;
}

static void executor_run(struct executor *executor)
{
    struct gcoll_request *request = executor->request;

    while (segment_run(executor)) {
        if (!segment_take(executor)) {
            if (--request->running == 0)
                request_end(request);
            return;
        }
    }
}

void executors_run_ready(void)
{
    for (struct executor *executor; (executor = ready_executors);) {
        ready_executors = executor->next_ready;
        executor_run(executor);
    }
}

void executors_start(struct gcoll_request *request)
{
    request->starts++;
    request->next_segment = 0;
    request->waiting_since_ms = 0;
    request->running = 1;
    status_page_start(request);
    LIST_INSERT_HEAD(&running_requests, request, others);
    for (int i = 0; i < request->choice.executors; i++) {
        struct executor *executor = &request->executors[i];

        executor->buffers[BUFFER_IN] = (char *)request->call.in;
        executor->buffers[BUFFER_OUT] = request->call.out;
        executor->buffers[BUFFER_SCRATCH] =
            request->scratch ? request->scratch + i * executor_scratch_bytes(request) : NULL;
        if (!segment_take(executor))
            break;
        request->running++;
        executor_run(executor);
    }
    if (--request->running == 0)
        request_end(request);
}

void executors_cancel(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.executors; i++)
        transfers_cancel(&request->executors[i]);
    request_end(request);
}
