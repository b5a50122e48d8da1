#include "gpu/staged/engine.h"

#include "gpu/staged/shipment.h"

enum {
    LANE_BITS = 2,
    LANES = 1 << LANE_BITS,
    PHASE_BITS = 3,
    SEGMENT_BITS = 20,
    /* Less the most that a block is skewed by, so that a message fits a block of this size. */
    NODE_MESSAGE_BYTES = (4 << 20) - 256,
    NETWORK_MESSAGE_BYTES = (1 << 20) - 256
};

_Static_assert(MAX_PHASES <= 1 << PHASE_BITS, "a step has no room for the phase");

struct engine_lane {
    struct walk walk;
    size_t segment;
    enum {
        LANE_WALKING,
        LANE_SETTLING, /* the segment's shipments are ending */
        LANE_DRAINING, /* the stream is ending */
        LANE_ENDED
    } state;
    struct gpu_token *stream, *drained;
    struct gpu_block *scratch;
    TAILQ_HEAD(, shipment) shipments;
};

struct engine_job {
    struct gpu_job job;
    struct choice choice;
    struct gpu_token *ready; /* on the program's stream */
    /* A send tells its receive a ticket at once. That keeps messages with one tag in order, and the
     * ticket keeps their parts apart. */
    struct gcoll_request *announcement;
    uint32_t ticket;
    int lane_count;
    struct engine_lane lanes[LANES];
};

static void engine_begin(struct gpu_job *job)
{
    static uint32_t tickets;
    struct engine_job *engine = (struct engine_job *)job;
    const struct gcoll_request *request = job->request;
    struct parcel_label label = { request->call.root, STEP_POINT_TO_POINT, 0, 0 };

    engine->choice = walk_choice(
        request, request->choice.algorithm,
        request->comm->layout.networked ? NETWORK_MESSAGE_BYTES : NODE_MESSAGE_BYTES, LANES);
    gpu_mark(request->comm, &engine->ready, job->stream);
    engine->ticket = tickets++;
    if (request->call.collective == COLLECTIVE_SEND)
        engine->announcement = parcel_send(request, label, &engine->ticket, sizeof(engine->ticket));
    else if (request->call.collective == COLLECTIVE_RECV)
        engine->announcement = parcel_recv(request, label, &engine->ticket, sizeof(engine->ticket));
}

static void lane_open(struct engine_job *engine, struct engine_lane *lane)
{
    struct gcoll_request *request = engine->job.request;
    size_t scratch_bytes = engine->choice.scratch << request->shifts[BUFFER_SCRATCH];

    TAILQ_INIT(&lane->shipments);
    if (!gpu_check(request->comm, gpu_token_take(true, &lane->stream), "create a stream") ||
        (scratch_bytes &&
         !gpu_check(request->comm, gpu_block_take(scratch_bytes, false, &lane->scratch),
                    "allocate device memory")))
        return;
    walk_init(&lane->walk, request, lane->stream->handle);
    lane->walk.scratch = lane->scratch ? lane->scratch->memory : NULL;
    lane->segment = lane - engine->lanes;
    walk_segment(&lane->walk, &engine->choice, lane->segment);
}

static struct parcel_label label_of(const struct engine_job *engine, const struct engine_lane *lane,
                                    const struct exchange *exchange)
{
    const struct gcoll_request *request = engine->job.request;
    const struct shape *shape = &request->shape;
    struct parcel_label label = { .rank = exchange->rank };

    if (collective_is_point_to_point(request->call.collective)) {
        label.step = STEP_POINT_TO_POINT;
        label.piece = (engine->ticket << LANE_BITS | lane->segment % LANES) << PARCEL_KIND_BITS;
        return label;
    }
    label.step = ((uint32_t)exchange->label << PHASE_BITS | exchange->phase) << PARCEL_KIND_BITS;
    label.piece = request->starts << SEGMENT_BITS | lane->segment % (1 << SEGMENT_BITS);
    if (shape->in.counts && (lane->segment > 0 || !engine->choice.algorithm->scratch))
        label.block_count = (exchange->sends ? shape->in : shape->out).counts[exchange->rank];
    return label;
}

/* Receives are applied in order, and none before the round's sends have been read. */
static void round_ship(const struct engine_job *engine, struct engine_lane *lane)
{
    for (int i = 0; i < lane->walk.count; i++) {
        const struct exchange *exchange = &lane->walk.exchanges[i];
        struct shipment *shipment =
            shipment_begin(&lane->walk, exchange, label_of(engine, lane, exchange));

        if (shipment)
            TAILQ_INSERT_TAIL(&lane->shipments, shipment, others);
    }
    lane->walk.count = 0;
}

/* True once the next round may begin. A reply comes only after the peer's earlier receives, which
 * may need this rank's later rounds, so a local send holds up only its segment. */
static bool shipments_advance(struct engine_lane *lane, bool *moved)
{
    bool applied = true, sent = true;

    for (struct shipment *each = TAILQ_FIRST(&lane->shipments), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        *moved |= shipment_advance(each, applied);
        if (each->state == SHIPMENT_DONE) {
            TAILQ_REMOVE(&lane->shipments, each, others);
            shipment_free(each);
        } else if (each->exchange.sends) {
            sent &= each->local;
        } else {
            applied &= each->state >= SHIPMENT_APPLYING;
        }
    }
    return applied && sent;
}

static void segment_leave(const struct engine_job *engine, struct engine_lane *lane)
{
    lane->segment += LANES;
    lane->state = lane->segment < engine->choice.segments ? LANE_WALKING : LANE_DRAINING;
    if (lane->state == LANE_WALKING)
        walk_segment(&lane->walk, &engine->choice, lane->segment);
    else
        gpu_mark(engine->job.request->comm, &lane->drained, lane->walk.stream);
}

static bool lane_advance(const struct engine_job *engine, struct engine_lane *lane)
{
    struct gcoll_comm *comm = engine->job.request->comm;
    bool moved = false;

    for (; !comm->error && shipments_advance(lane, &moved) && !comm->error; moved = true) {
        if (lane->state == LANE_WALKING && walk_round(&lane->walk)) {
            round_ship(engine, lane);
        } else if (lane->state == LANE_WALKING) {
            lane->state = LANE_SETTLING;
        } else if (lane->state == LANE_SETTLING && TAILQ_EMPTY(&lane->shipments)) {
            segment_leave(engine, lane);
        } else if (lane->state == LANE_DRAINING && gpu_has_reached(comm, lane->drained)) {
            lane->state = LANE_ENDED;
        } else {
            break;
        }
    }
    return moved;
}

/* The host waits for the program's stream, so the lanes' streams never do and are quick to stop. */
static bool engine_advance(struct gpu_job *job)
{
    struct engine_job *engine = (struct engine_job *)job;
    bool moved = false;

    if (engine->lane_count == 0 && (!parcel_has_ended(engine->announcement) ||
                                    !gpu_has_reached(job->request->comm, engine->ready)))
        return false;
    while (engine->lane_count < engine->choice.lanes)
        lane_open(engine, &engine->lanes[engine->lane_count++]);
    job->done = true;
    for (int i = 0; i < engine->lane_count; i++) {
        moved |= lane_advance(engine, &engine->lanes[i]);
        job->done &= engine->lanes[i].state == LANE_ENDED;
    }
    return moved;
}

static void engine_release(struct gpu_job *job)
{
    struct engine_job *engine = (struct engine_job *)job;

    for (struct engine_lane *lane = engine->lanes; lane < engine->lanes + engine->lane_count;
         lane++) {
        if (lane->stream && lane->state != LANE_ENDED)
            gpu.driver->stream_finish(lane->stream->handle);
        for (struct shipment *each = TAILQ_FIRST(&lane->shipments), *next; each; each = next) {
            next = TAILQ_NEXT(each, others);
            shipment_free(each);
        }
        walk_release(&lane->walk);
        gpu_blocks_give(lane->scratch);
        gpu_token_give(lane->stream);
        gpu_token_give(lane->drained);
    }
    parcel_free(&engine->announcement);
    gpu_token_give(engine->ready);
}

const struct gpu_job_kind engine_job_kind = {
    .bytes = sizeof(struct engine_job),
    .begin = engine_begin,
    .advance = engine_advance,
    .release = engine_release,
};
