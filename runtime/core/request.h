/* A request: one call with all that has been decided for it, and the state of its current run.
 * submit.h makes and completes requests, and executor.h runs them. */
#pragma once

#include "algo/head.h"
#include "core/comm.h"
#include "core/pair_state.h"

struct gcoll_request {
    struct gcoll_comm *comm;
    struct context *context;
    struct call call;
    struct shape shape;
    struct choice choice;
    struct signature signature;
    reduce_function *reduce;
    uint8_t shifts[3]; /* by enum buffer: from its elements to bytes */
    uint32_t number;   /* the collective's sequence number, or the tag */
    uint64_t history;  /* the communicator's digest before this collective */
    uint32_t starts;
    uint32_t place;   /* of this run, among all runs of the communicator's collectives */
    bool is_prepared; /* and not that of a blocking call on host buffers */
    bool outgrows_cache;
    bool lends, lends_to_kernel; /* see enum lending */
    bool is_short; /* a collective of one segment, within a node whose ranks have a CPU each */
    bool active;   /* started, and not yet completed by a wait or test */
    bool awaited, tested; /* by a thread now, or since the deadline was last checked */
    bool holds_stream;    /* queued on NCCL, so the program's stream waits for it */
    int running;          /* executors that have not ended */
    int result;           /* of the last run */
    size_t next_segment;
    int64_t waiting_since_ms;  /* 0 until a waiter first finds nothing to do */
    int64_t query_ms;          /* when next to query the peers that it waits for */
    int64_t waited_ms;         /* what counts towards the deadline */
    int64_t counted_ms;        /* up to when that has been added up */
    int64_t stragglers_ms;     /* when the deadline passed and the agents were asked, or 0 */
    int missed_ms;             /* the caller's own timeout, once that has passed */
    struct callback *callback; /* for the end of this run, or NULL */
    struct {
        int *source; /* NULL unless this is a probe: see p2p/transfer_probe.c */
        bool waits;
        int watched; /* the members before this one have ended */
        LIST_ENTRY(gcoll_request) others;
    } probe;
    struct recorded_run {
        uint64_t began_ns; /* 0 unless the profile has the run */
        uint64_t bytes, number;
        struct profile_comm *comm;
    } recorded;
    LIST_ENTRY(gcoll_request) others, other_prepared;
    LIST_HEAD(, batch) batches; /* of its executors, or its host messages */
    char *scratch;
    size_t *block_arrays;
    unsigned vote; /* on the head of an alltoallv; then all ranks' in this run */
    struct votes votes;
    struct pair pair;
    struct gpu_job *job; /* of a run on device buffers, which has no executors */
    char token;          /* what a barrier reduces */
    int executor_room;
    struct executor *executors; /* allocated with the request */
};

static inline struct envelope request_envelope(const struct gcoll_request *request,
                                               uint32_t round_id, uint32_t piece,
                                               size_t block_count)
{
    return (struct envelope){
        .comm = request->comm->entry.id,
        .number = request->number,
        .round_id = round_id,
        .piece = piece,
        .call = request->signature.call,
        .count_word = request->signature.count_word | block_count,
        .history = request->history,
    };
}

static inline size_t span_bytes(const struct gcoll_request *request, const struct span *span)
{
    return span->count << request->shifts[span->buffer];
}

static inline size_t executor_scratch_bytes(const struct gcoll_request *request)
{
    return ((request->choice.scratch << request->shifts[BUFFER_SCRATCH]) + 63) & ~(size_t)63;
}

static inline size_t request_scratch_bytes(const struct gcoll_request *request)
{
    return executor_scratch_bytes(request) * request->choice.executors;
}
