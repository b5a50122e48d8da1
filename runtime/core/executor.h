/* Requests, and the executors that run them on host buffers, whether blocking or prepared.
 *
 * A call is cut into segments (see algo/schedule.h). A request has a few executors, so that several
 * segments are in flight. Each runs one segment's schedule: it posts a round's transfers and waits.
 * When the last transfer ends, the executor joins `ready_executors`, and the progress loop runs its
 * next round. After the last round it takes the next segment. The request ends with its last
 * executor. */
#pragma once

#include "algo/choice.h"
#include "core/call.h"
#include "core/runtime.h"
#include "util/nt_copy.h"

struct executor {
    struct round round;
    struct gcoll_request *request;
    char *buffers[3]; /* by enum buffer */
    int phase, next_round;
    uint32_t piece;
    bool streams; /* the round writes a large output, which is not read again */
    int pending;  /* transfers of the round that have not ended */
    struct transfer *round_first, **round_end;
    struct executor *next_ready;
    struct schedule schedule;
};

struct gcoll_request {
    struct gcoll_comm *comm;
    struct call call;
    struct shape shape;
    struct choice choice;
    struct signature signature;
    reduce_function *reduce;
    uint8_t shifts[3]; /* by enum buffer: from its elements to bytes */
    uint32_t number;   /* the collective's sequence number, or the tag */
    uint64_t history;  /* the communicator's digest before this collective */
    uint32_t starts;
    uint32_t place; /* of this run, among all runs of the communicator's collectives */
    bool outgrows_cache;
    bool is_host_message; /* one message of another request, and no call of its own */
    bool is_short; /* a collective of one segment, within a node whose ranks have a CPU each */
    bool active;   /* started, and not yet completed by a wait or test */
    bool awaited, tested; /* by a thread now, or since the deadline was last checked */
    bool holds_stream;    /* queued on NCCL, so the program's stream waits for it */
    int running;          /* executors that have not ended */
    int result;           /* of the last run */
    size_t next_segment;
    int64_t waiting_since_ms; /* 0 until a waiter first finds nothing to do */
    int64_t query_ms;         /* when next to query the peers that it waits for */
    int64_t waited_ms;        /* what counts towards the deadline */
    int64_t counted_ms;       /* up to when that has been added up */
    int64_t stragglers_ms;    /* when the deadline passed and the agents were asked, or 0 */
    LIST_ENTRY(gcoll_request) others, other_prepared;
    char *scratch;
    size_t *block_arrays;
    struct gpu_job *job; /* of a run on device buffers, which has no executors */
    char token;          /* what a barrier reduces */
    int executor_room;
    struct executor executors[];
};

LIST_HEAD(request_list, gcoll_request);
extern struct request_list running_requests;

/* For a request whose call and choice are set. */
void executors_init(struct gcoll_request *request);

/* Call after the request's shape has changed. */
void executors_forget_schedules(struct gcoll_request *request);

/* Starts the request, and runs it as far as possible without waiting. */
void executors_start(struct gcoll_request *request);

/* Ends a running request with its communicator's error. No executor may be ready. */
void executors_cancel(struct gcoll_request *request);

extern struct executor *ready_executors;

static inline void executor_transfer_ended(struct executor *executor)
{
    if (--executor->pending == 0) {
        executor->next_ready = ready_executors;
        ready_executors = executor;
    }
}

void executors_run_ready(void);

static inline void executor_store(const struct executor *executor, char *to, const char *from,
                                  size_t bytes)
{
    if (executor->streams) {
        stream_copy(to, from, bytes);
        stream_fence();
    } else {
        memcpy(to, from, bytes);
    }
}

void reduce_streaming(const struct gcoll_request *request, char *target, const char *operand,
                      const char *bytes, size_t length);

/* The FORM_ flags (see reduce/partial.h) of an operation that stores a message or a span. */
static inline unsigned request_form(const struct gcoll_request *request, enum buffer to,
                                    const struct span *operand, enum buffer from)
{
    if (!request->shape.partial_bytes ||
        (!operand && (to == BUFFER_SCRATCH) == (from == BUFFER_SCRATCH)))
        return 0;
    return FORM_ACCUMULATES | (to == BUFFER_SCRATCH ? FORM_PARTIAL_RESULT : 0) |
           (operand && operand->buffer == BUFFER_SCRATCH ? FORM_PARTIAL_A : 0) |
           (from == BUFFER_SCRATCH ? FORM_PARTIAL_B : 0);
}

/* The number of elements in `bytes` of a message. */
static inline size_t form_count(const struct gcoll_request *request, unsigned form, size_t bytes)
{
    return bytes >> request->shifts[form & FORM_PARTIAL_B ? BUFFER_SCRATCH : BUFFER_IN];
}

/* The size of the result or operand that goes with `bytes` of a message. `flag` is
 * FORM_PARTIAL_RESULT or FORM_PARTIAL_A, and says which is meant. */
static inline size_t form_bytes(const struct gcoll_request *request, unsigned form, unsigned flag,
                                size_t bytes)
{
    return form ? form_count(request, form, bytes)
                      << request->shifts[form & flag ? BUFFER_SCRATCH : BUFFER_IN]
                : bytes;
}

static inline size_t span_bytes(const struct gcoll_request *request, const struct span *span)
{
    return span->count << request->shifts[span->buffer];
}

void reduce_accumulating(const struct gcoll_request *request, unsigned form, char *target,
                         const char *operand, const char *bytes, size_t length);

/* Stores what has arrived, reduced with `operand` if there is one. */
static inline void executor_apply(const struct executor *executor, unsigned form, char *target,
                                  const char *operand, const char *bytes, size_t length)
{
    const struct gcoll_request *request = executor->request;

    if (form)
        reduce_accumulating(request, form, target, operand, bytes, length);
    else if (!operand)
        executor_store(executor, target, bytes, length);
    else if (executor->streams && operand != target)
        reduce_streaming(request, target, operand, bytes, length);
    else
        request->reduce(target, operand, bytes, length >> request->shifts[BUFFER_IN]);
}

static inline size_t executor_scratch_bytes(const struct gcoll_request *request)
{
    return ((request->choice.scratch << request->shifts[BUFFER_SCRATCH]) + 63) & ~(size_t)63;
}

static inline size_t request_scratch_bytes(const struct gcoll_request *request)
{
    return executor_scratch_bytes(request) * request->choice.executors;
}
