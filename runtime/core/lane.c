#include "core/lane.h"

#include <string.h>

#include "core/comm.h"
#include "core/fault/mismatch.h"
#include "core/p2p/transfer.h"
#include "core/progress.h"
#include "core/showing.h"

enum {
    PHASE_SHIFT = 24,
    SEGMENT_BITS = 20
};

struct request_list running_requests;
struct lane *ready_lanes;

static char *span_address(const struct lane *lane, const struct span *span)
{
    char *buffer = lane->buffers[span->buffer];

    return buffer ? buffer + (span->offset << lane->request->shifts[span->buffer]) : NULL;
}

/* Messages of a collective may overtake each other on several rails, so each has its own envelope.
 * Those of a send keep their order instead. */
static struct envelope envelope_of(const struct lane *lane, int label)
{
    const struct gcoll_request *request = lane->request;
    bool paired = collective_is_point_to_point(request->call.collective);

    return (struct envelope){
        .comm = request->comm->id,
        .number = request->number,
        .step = paired ? STEP_POINT_TO_POINT : (uint32_t)(lane->phase << PHASE_SHIFT | label),
        .piece = paired ? 0 : lane->piece,
        .call = request->signature.call,
        .extent = request->signature.extent,
        .history = request->history,
    };
}

/* A block of an alltoallv that travels on its own says how long it is. Its segments' lengths would
 * not show counts that differ by whole segments. */
static void envelope_add_count(struct envelope *envelope, const struct lane *lane, size_t count)
{
    if (lane->schedule.segment.index > 0 || !lane->request->choice.algorithm->scratch)
        envelope->extent |= count;
}

static void lane_send(struct round *round, int rank, int label, const struct span *from)
{
    struct lane *lane = (struct lane *)round;
    struct peer *peer = peer_get(comm_world_rank(lane->request->comm, rank));
    struct envelope envelope = envelope_of(lane, label);

    if (lane->request->shape.in.counts)
        envelope_add_count(&envelope, lane, lane->request->shape.in.counts[rank]);
    if (peer)
        transfer_send(lane, peer, &envelope, span_address(lane, from),
                      span_bytes(lane->request, from));
}

static void lane_recv(struct round *round, int rank, int label, const struct span *to,
                      const struct span *operand, enum buffer sent_from)
{
    struct lane *lane = (struct lane *)round;
    struct peer *peer = peer_get(comm_world_rank(lane->request->comm, rank));
    struct envelope envelope = envelope_of(lane, label);

    if (lane->request->shape.in.counts)
        envelope_add_count(&envelope, lane, lane->request->shape.out.counts[rank]);
    if (peer)
        transfer_recv(lane, peer, &envelope, span_address(lane, to),
                      operand ? span_address(lane, operand) : NULL,
                      to->count << lane->request->shifts[sent_from],
                      request_form(lane->request, to->buffer, operand, sent_from));
}

static void lane_copy(struct round *round, const struct span *to, const struct span *from)
{
    const struct lane *lane = (struct lane *)round;
    char *target = span_address(lane, to), *source = span_address(lane, from);

    if (target && source && target != source)
        lane_apply(lane, request_form(lane->request, to->buffer, NULL, from->buffer), target, NULL,
                   source, span_bytes(lane->request, from));
}

static void lane_count_write(struct round *round, const struct span *to, size_t count)
{
    const struct lane *lane = (struct lane *)round;
    uint64_t value = count;

    memcpy(lane->buffers[to->buffer] + (to->offset << lane->request->shifts[to->buffer]), &value,
           sizeof(value));
}

static void lane_count_check(struct round *round, const struct span *from, size_t count, int rank)
{
    const struct lane *lane = (struct lane *)round;
    const struct gcoll_request *request = lane->request;
    uint64_t value;

    memcpy(&value, lane->buffers[from->buffer] + (from->offset << request->shifts[from->buffer]),
           sizeof(value));
    if (value != count)
        mismatch_in_count(request, comm_world_rank(request->comm, rank), value, count);
}

void lanes_init(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.lanes; i++) {
        struct lane *lane = &request->lanes[i];

        lane->round =
            (struct round){ lane_send, lane_recv, lane_copy, lane_count_write, lane_count_check };
        lane->request = request;
        lane->round_first = NULL;
        lane->round_end = &lane->round_first;
    }
    lanes_forget_schedules(request);
}

void lanes_forget_schedules(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.lanes; i++)
        request->lanes[i].schedule.segment.index = SIZE_MAX;
}

static bool segment_take(struct lane *lane)
{
    struct gcoll_request *request = lane->request;

    if (request->next_segment == request->choice.segments)
        return false;
    size_t segment = request->next_segment++;

    /* A short call finds its schedule still there from the last run. */
    if (lane->schedule.segment.index != segment)
        choice_plan(&request->choice, &request->shape, segment, &lane->schedule);
    lane->piece = request->starts << SEGMENT_BITS | (segment & ((1U << SEGMENT_BITS) - 1));
    lane->phase = lane->next_round = 0;
    return true;
}

static void request_end(struct gcoll_request *request)
{
    request->running = 0;
    request->result = request->comm->error;
    LIST_REMOVE(request, others);
    showing_end(request);
    progress_announce();
}

/* Returns false if the lane has to wait. A failed communicator's lanes wait to be cancelled. */
static bool segment_run(struct lane *lane)
{
    const struct schedule *schedule = &lane->schedule;

    while (!lane->request->comm->error) {
        if (lane->round_first)
            transfers_finish(lane);
        while (lane->next_round == schedule->phases[lane->phase].rounds) {
            lane->next_round = 0;
            if (++lane->phase == schedule->count)
                return true;
        }
        const struct phase *phase = &schedule->phases[lane->phase];

        lane->streams = lane->request->outgrows_cache && lane->phase == schedule->count - 1 &&
                        lane->next_round == phase->rounds - 1;
        /* The extra count keeps the lane off the ready list while the round is being posted. */
        lane->pending = 1;
        phase->round(phase, lane->next_round++, &lane->round);
        if (--lane->pending > 0)
            break;
    }
    return false;
}

static void lane_run(struct lane *lane)
{
    struct gcoll_request *request = lane->request;

    while (segment_run(lane)) {
        if (!segment_take(lane)) {
            if (--request->running == 0)
                request_end(request);
            return;
        }
    }
}

void lanes_run_ready(void)
{
    for (struct lane *lane; (lane = ready_lanes);) {
        ready_lanes = lane->next_ready;
        lane_run(lane);
    }
}

void lanes_start(struct gcoll_request *request)
{
    request->starts++;
    request->next_segment = 0;
    request->waiting_since_ms = 0;
    request->running = 1;
    showing_start(request);
    LIST_INSERT_HEAD(&running_requests, request, others);
    for (int i = 0; i < request->choice.lanes; i++) {
        struct lane *lane = &request->lanes[i];

        lane->buffers[BUFFER_IN] = (char *)request->call.in;
        lane->buffers[BUFFER_OUT] = request->call.out;
        lane->buffers[BUFFER_SCRATCH] =
            request->scratch ? request->scratch + i * lane_scratch_bytes(request) : NULL;
        if (!segment_take(lane))
            break;
        request->running++;
        lane_run(lane);
    }
    if (--request->running == 0)
        request_end(request);
}

void lanes_cancel(struct gcoll_request *request)
{
    for (int i = 0; i < request->choice.lanes; i++)
        transfers_cancel(&request->lanes[i]);
    request_end(request);
}
