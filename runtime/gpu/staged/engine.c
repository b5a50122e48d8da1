/* The staged engine's executors, which run each round's messages as device transfers. */
#include "gpu/staged/engine.h"

#include "gpu/staged/device_transfer.h"

enum {
    EXECUTOR_BITS = 2,
    EXECUTORS = 1 << EXECUTOR_BITS,
    PHASE_BITS = 3,
    SEGMENT_BITS = 20,
    /* Less the most that a block is skewed by, so that a message fits a block of this size. */
    NODE_MESSAGE_BYTES = (4 << 20) - 256,
    NETWORK_MESSAGE_BYTES = (1 << 20) - 256
};

_Static_assert(MAX_PHASES <= 1 << PHASE_BITS, "a round ID has no room for the phase");

struct engine_executor {
    struct sink sink;
    size_t segment;
    enum {
        EXECUTOR_RUNNING,
        EXECUTOR_SETTLING, /* the segment's device transfers are ending */
        EXECUTOR_DRAINING, /* the stream is ending */
        EXECUTOR_ENDED
    } state;
    struct gpu_handle *stream, *drained;
    struct gpu_block *scratch;
    TAILQ_HEAD(, device_transfer) device_transfers;
};

struct engine_job {
    struct gpu_job job;
    struct choice choice;
    struct gpu_handle *ready; /* on the program's stream */
    /* A point-to-point send announces a sequence number to its receive at once. That
     * keeps messages with one tag in order, and the number keeps their parts apart. */
    struct batch *announcement;
    uint32_t sequence;
    int executor_count;
    struct engine_executor executors[EXECUTORS];
};

static void engine_begin(struct gpu_job *job)
{
    struct engine_job *engine = (struct engine_job *)job;
    struct gcoll_request *request = job->request;
    struct host_message_label label = { request->call.root, ROUND_POINT_TO_POINT, 0, 0 };

    engine->choice = sink_choice(
        request, request->choice.algorithm,
        request->comm->layout.networked ? NETWORK_MESSAGE_BYTES : NODE_MESSAGE_BYTES, EXECUTORS);
    engine->sequence = gpu_context_of(request->context)->sequences++;
    if (request->call.collective == COLLECTIVE_SEND)
        engine->announcement =
            host_message_send(request, label, &engine->sequence, sizeof(engine->sequence));
    else if (request->call.collective == COLLECTIVE_RECV)
        engine->announcement =
            host_message_recv(request, label, &engine->sequence, sizeof(engine->sequence));
    /* Last, because the request may fail while this has released the lock. */
    gpu_mark(request->comm, &engine->ready, job->stream);
}

static void executor_open(struct engine_job *engine, struct engine_executor *executor)
{
    struct gcoll_request *request = engine->job.request;
    size_t scratch_bytes = engine->choice.scratch << request->shifts[BUFFER_SCRATCH];

    TAILQ_INIT(&executor->device_transfers);
    if (!gpu_check(request->comm, gpu_handle_take(true, &executor->stream), "create a stream") ||
        (scratch_bytes &&
         !gpu_check(request->comm, gpu_block_take(scratch_bytes, false, &executor->scratch),
                    "allocate device memory")))
        return;
    sink_init(&executor->sink, request, (struct gpu_stream){ executor->stream->handle, false },
              executor->scratch ? executor->scratch->memory : NULL);
    executor->segment = executor - engine->executors;
    cursor_seek(&executor->sink.cursor, &engine->choice, executor->segment);
}

static struct host_message_label label_of(const struct engine_job *engine,
                                          const struct engine_executor *executor,
                                          const struct exchange *exchange)
{
    const struct gcoll_request *request = engine->job.request;
    const struct shape *shape = &request->shape;
    struct host_message_label label = { .rank = exchange->rank };

    if (collective_is_point_to_point(request->call.collective)) {
        label.round_id = ROUND_POINT_TO_POINT;
        label.piece = (engine->sequence << EXECUTOR_BITS | executor->segment % EXECUTORS)
                      << HOST_MESSAGE_KIND_BITS;
        return label;
    }
    label.round_id = ((uint32_t)exchange->label << PHASE_BITS | exchange->phase)
                     << HOST_MESSAGE_KIND_BITS;
    label.piece = request->starts << SEGMENT_BITS | executor->segment % (1 << SEGMENT_BITS);
    label.block_count = cursor_block_count(
        &executor->sink.cursor, (exchange->sends ? shape->in : shape->out).counts, exchange->rank);
    return label;
}

/* Receives are applied in order, and none before the round's sends have been read. */
static void round_post(const struct engine_job *engine, struct engine_executor *executor)
{
    for (int i = 0; i < executor->sink.count; i++) {
        const struct exchange *exchange = &executor->sink.exchanges[i];
        struct device_transfer *transfer =
            device_transfer_begin(&executor->sink, exchange, label_of(engine, executor, exchange));

        if (transfer)
            TAILQ_INSERT_TAIL(&executor->device_transfers, transfer, others);
    }
    executor->sink.count = 0;
}

/* True once the next round may begin. A reply comes only after the peer's earlier receives, which
 * may need this rank's later rounds, so a local send holds up only its segment. */
static bool device_transfers_advance(struct engine_executor *executor, bool *moved)
{
    bool applied = true, sent = true;

    for (struct device_transfer *each = TAILQ_FIRST(&executor->device_transfers), *next; each;
         each = next) {
        next = TAILQ_NEXT(each, others);
        *moved |= device_transfer_advance(each, applied);
        if (each->state == DEVICE_TRANSFER_DONE) {
            TAILQ_REMOVE(&executor->device_transfers, each, others);
            device_transfer_free(each);
        } else if (each->exchange.sends) {
            sent &= each->local;
        } else {
            applied &= each->state >= DEVICE_TRANSFER_APPLYING;
        }
    }
    return applied && sent;
}

static void segment_leave(const struct engine_job *engine, struct engine_executor *executor)
{
    executor->segment += EXECUTORS;
    executor->state =
        executor->segment < engine->choice.segments ? EXECUTOR_RUNNING : EXECUTOR_DRAINING;
    if (executor->state == EXECUTOR_RUNNING)
        cursor_seek(&executor->sink.cursor, &engine->choice, executor->segment);
    else
        gpu_mark(engine->job.request->comm, &executor->drained, executor->sink.stream);
}

static bool executor_advance(const struct engine_job *engine, struct engine_executor *executor)
{
    struct gcoll_comm *comm = engine->job.request->comm;
    bool moved = false;

    for (; !comm->error && device_transfers_advance(executor, &moved) && !comm->error;
         moved = true) {
        if (executor->state == EXECUTOR_RUNNING && sink_round(&executor->sink)) {
            round_post(engine, executor);
        } else if (executor->state == EXECUTOR_RUNNING) {
            executor->state = EXECUTOR_SETTLING;
        } else if (executor->state == EXECUTOR_SETTLING &&
                   TAILQ_EMPTY(&executor->device_transfers)) {
            segment_leave(engine, executor);
        } else if (executor->state == EXECUTOR_DRAINING &&
                   gpu_has_reached(comm, executor->drained)) {
            executor->state = EXECUTOR_ENDED;
        } else {
            break;
        }
    }
    return moved;
}

/* The host waits for the program's stream, so the executors' streams never do and are quick to
 * stop. */
static bool engine_advance(struct gpu_job *job)
{
    struct engine_job *engine = (struct engine_job *)job;
    bool moved = false;

    if (engine->executor_count == 0 && (!host_message_has_ended(engine->announcement) ||
                                        !gpu_has_reached(job->request->comm, engine->ready)))
        return false;
    while (engine->executor_count < engine->choice.executors)
        executor_open(engine, &engine->executors[engine->executor_count++]);
    job->done = true;
    for (int i = 0; i < engine->executor_count; i++) {
        moved |= executor_advance(engine, &engine->executors[i]);
        job->done &= engine->executors[i].state == EXECUTOR_ENDED;
    }
    return moved;
}

static void engine_release(struct gpu_job *job)
{
    struct engine_job *engine = (struct engine_job *)job;

    for (struct engine_executor *executor = engine->executors;
         executor < engine->executors + engine->executor_count; executor++) {
        if (executor->stream && executor->state != EXECUTOR_ENDED)
            gpu.driver->stream_finish(executor->stream->handle);
        for (struct device_transfer *each = TAILQ_FIRST(&executor->device_transfers), *next; each;
             each = next) {
            next = TAILQ_NEXT(each, others);
            device_transfer_free(each);
        }
        sink_release(&executor->sink);
        gpu_blocks_give(executor->scratch);
        gpu_handle_give(executor->stream);
        gpu_handle_give(executor->drained);
    }
    host_message_free(&engine->announcement);
    gpu_handle_give(engine->ready);
}

const struct gpu_job_kind engine_job_kind = {
    .bytes = sizeof(struct engine_job),
    .begin = engine_begin,
    .advance = engine_advance,
    .release = engine_release,
};
