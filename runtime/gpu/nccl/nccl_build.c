/* The steps of building or splitting an NCCL communicator; nccl_build.h describes them. */
#include "gpu/nccl/nccl_build.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "core/comm_make.h"
#include "core/progress.h"
#include "core/submit.h"
#include "gpu/nccl/capabilities.h"
#include "gpu/thread.h"
#include "util/bits.h"
#include "util/clock.h"
#include "util/thread.h"

enum {
    RANKS_PER_ID = 128,
    DEFAULT_DEADLINE_MS = 300000,
    LOOK_MS = 2
};

/* A blocking build cannot be interrupted, and even an abort may wait. So NCCL is called on a thread
 * that can be left behind. */
struct attempt {
    struct gpu_context *owner;
    struct ncclComm *parent, *built;
    int size, rank, color, id_count;
    bool scalable, blocking;
    _Atomic bool abandoned;
    /* Under the lock. */
    bool ended, holds_exit;
    int64_t report_ms; /* not before which an ended attempt is reported */
    enum nccl_result result;
    struct error cause;
    struct nccl_id ids[];
};

static void duplicate_stop(struct gcoll_comm *duplicate)
{
    failure_raise(duplicate, GCOLL_ERR_PEER, "%s is exiting", own_name(duplicate->context));
    progress_settle(duplicate->context);
}

void nccl_builds_stop(struct gpu_context *own)
{
    own->builds_stopped = true;
    if (own->gathering)
        duplicate_stop(own->gathering);
    context_wake(own->context);
}

/* Makes a duplicate communicator: the same ranks under a fresh ID. Its failure reaches all of them,
 * and leaves the original usable. */
static int duplicate_make(struct gcoll_comm *comm, struct gcoll_comm **duplicate)
{
    struct gpu_context *own = gpu_context_of(comm->context);
    int *members = malloc(comm->size * sizeof(int));

    if (!members)
        return fail_for_memory();
    for (int rank = 0; rank < comm->size; rank++)
        members[rank] = comm_world_rank(comm, rank);
    context_lock(comm->context);
    int result = comm_make(
        comm->context, id_derive(id_derive(comm->entry.id, DERIVED_FOR_NCCL), comm->gpu->builds++),
        comm->name, members, comm->size, duplicate);

    if (result == GCOLL_OK && own->builds_stopped) {
        duplicate_stop(*duplicate);
        result = GCOLL_ERR_PEER;
    } else if (result == GCOLL_OK) {
        own->gathering = *duplicate;
    }
    context_unlock(comm->context);
    return result;
}

static void gathering_end(const struct gcoll_comm *duplicate)
{
    struct gpu_context *own = gpu_context_of(duplicate->context);

    context_lock(own->context);
    if (own->gathering == duplicate)
        own->gathering = NULL;
    context_unlock(own->context);
}

/* No rank enters NCCL until it knows that every other will follow, even one that exits. */
static int duplicate_commit(struct gcoll_comm *duplicate)
{
    gathering_end(duplicate);
    return gcoll_barrier(duplicate, NULL);
}

static int duplicate_fail(struct gcoll_comm *duplicate, int code, const char *cause)
{
    context_lock(duplicate->context);
    failure_raise(duplicate, code, "on %s, %s", own_name(duplicate->context), cause);
    progress_settle(duplicate->context);
    context_unlock(duplicate->context);
    return code;
}

static int duplicate_finish(struct gcoll_comm *duplicate, int result, struct error *error)
{
    if (result < 0 && !error->text[0]) {
        result = duplicate ? duplicate_fail(duplicate, result, "memory ran out") : result;
        error_format(error, "%s", duplicate ? duplicate->cause.text : "out of memory");
        result = duplicate ? duplicate->error : result;
    }
    if (duplicate)
        gathering_end(duplicate);
    gcoll_comm_free(duplicate);
    return result;
}

/* Disposes of an attempt that nobody waits for. Does not expect the lock. */
static void *attempt_discard(void *argument)
{
    struct attempt *attempt = argument;
    struct gpu_context *own = attempt->owner;

    if (attempt->built)
        nccl_end(attempt->built, true);
    context_lock(own->context);
    if (attempt->holds_exit)
        gpu_ending_done(own);
    context_unlock(own->context);
    free(attempt);
    return NULL;
}

/* Sets `built` to whatever must be aborted unless the attempt succeeds on all ranks. */
static enum nccl_result attempt_call(struct attempt *attempt, struct ncclComm **built)
{
    struct nccl_config *config = attempt->blocking ? NULL : &NCCL_NON_BLOCKING;
    enum nccl_result result =
        attempt->parent ? nccl.split(attempt->parent, attempt->color, attempt->rank, built, NULL)
        : attempt->scalable
            ? nccl.init_scalable(built, attempt->size, attempt->rank, attempt->id_count,
                                 attempt->ids, config)
            : nccl.init(built, attempt->size, attempt->ids[0], attempt->rank, config);

    /* NCCL_COMM_BLOCKING=0 brings any build here. A split has no handle to abort until its end. */
    while (result == NCCL_IN_PROGRESS && (attempt->parent || !attempt->abandoned)) {
        poll(NULL, 0, 1);
        if (nccl.late_error(attempt->parent ? attempt->parent : *built, &result) != NCCL_SUCCESS)
            result = NCCL_INTERNAL_ERROR;
    }
    if (result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS && attempt->blocking)
        *built = NULL;
    return result;
}

static void *attempt_run(void *argument)
{
    struct attempt *attempt = argument;
    struct gpu_context *own = attempt->owner;
    struct gpu_saved saved = gpu.driver->enter();
    enum nccl_result result = attempt_call(attempt, &attempt->built);

    if (result != NCCL_SUCCESS)
        nccl_describe(&attempt->cause, attempt->parent ? "ncclCommSplit" : "ncclCommInitRank",
                      result);
    gpu.driver->leave(saved);
    context_lock(own->context);
    bool abandoned = attempt->abandoned;

    attempt->result = result;
    attempt->report_ms = result == NCCL_REMOTE_ERROR ? clock_ms() + NCCL_REMOTE_GRACE_MS : 0;
    attempt->ended = true;
    gpu_signal(own);
    context_unlock(own->context);
    return abandoned ? attempt_discard(attempt) : NULL;
}

/* False if the attempt was left to its thread. Meanwhile each rank waits in a receive from the one
 * before it, which no send matches, so that the engine notices any rank that ends. */
static bool attempt_await(struct gcoll_comm *duplicate, struct attempt *attempt)
{
    struct context *context = duplicate->context;
    uint32_t limit_ms = context->table->collective_timeout_ms
                            ? context->table->collective_timeout_ms
                            : DEFAULT_DEADLINE_MS;
    int64_t deadline_ms = clock_ms() + limit_ms;
    gcoll_request *sentinel = NULL;

    if (gcoll_recv(duplicate, NULL, 0, GCOLL_UINT8, wrap(duplicate->rank - 1, duplicate->size), 0,
                   &sentinel) < 0 ||
        gcoll_start(sentinel) < 0)
        duplicate_fail(duplicate, GCOLL_ERR_SYSTEM, "memory ran out");
    context_lock(context);
    while ((!attempt->ended || clock_ms() < attempt->report_ms) && !duplicate->error) {
        if (!attempt->ended && clock_ms() >= deadline_ms)
            failure_raise(duplicate, GCOLL_ERR_TIMEOUT,
                          "on %s, %s has not built its communicator within %g s; run "
                          "with NCCL_DEBUG=INFO, or raise GCOLL_COLLECTIVE_TIMEOUT",
                          own_name(context), gpu.vendor->collectives, limit_ms / 1000.0);
        progress_test(context, NULL);
        gpu_wait(attempt->owner, LOOK_MS);
    }
    if (sentinel && sentinel->running)
        request_cancel(sentinel);
    bool ended = attempt->ended;

    attempt->abandoned = !ended;
    /* A blocking attempt that has missed its deadline is stuck, but any other may still be at work.
     */
    attempt->holds_exit = !ended && (!attempt->blocking || duplicate->error != GCOLL_ERR_TIMEOUT);
    if (attempt->holds_exit)
        gpu_ending_begin(attempt->owner);
    context_unlock(context);
    gcoll_wait(sentinel);
    gcoll_request_free(sentinel);
    return ended;
}

/* Takes over the attempt. */
static int attempt_make(struct gcoll_comm *duplicate, struct attempt *attempt,
                        struct ncclComm **built)
{
    attempt->owner = gpu_context_of(duplicate->context);
    attempt->result = NCCL_SYSTEM_ERROR;
    attempt->blocking |= nccl.must_block;
    if (thread_start("gcoll-nccl", attempt_run, attempt) != 0)
        error_format(&attempt->cause, "no thread can be started; raise `ulimit -u`");
    else if (!attempt_await(duplicate, attempt))
        return GCOLL_ERR_PEER;
    int result = attempt->result == NCCL_SUCCESS
                     ? gcoll_barrier(duplicate, NULL)
                     : duplicate_fail(duplicate, GCOLL_ERR_SYSTEM, attempt->cause.text);

    if (result == GCOLL_OK)
        *built = attempt->built;
    context_lock(duplicate->context);
    attempt->holds_exit = true;
    if (result == GCOLL_OK || !attempt->built ||
        !gpu_ending_start(attempt->owner, attempt_discard, attempt))
        free(attempt);
    context_unlock(duplicate->context);
    return result;
}

/* Gathers NCCL's unique IDs. Each comes from the first of the ranks that NCCL assigns to that
 * ID. */
static int ids_share(struct gcoll_comm *duplicate, struct attempt *attempt)
{
    size_t *counts = calloc(2 * (size_t)duplicate->size, sizeof(size_t)),
           *offsets = counts + duplicate->size;
    int share = duplicate->size / attempt->id_count, larger = duplicate->size % attempt->id_count;
    enum nccl_result made = NCCL_SUCCESS;
    struct nccl_id own;

    if (!counts)
        return fail_for_memory();
    for (int i = 0; i < attempt->id_count; i++) {
        counts[i * share + int_min(i, larger)] = sizeof(own);
        offsets[i * share + int_min(i, larger)] = i * sizeof(own);
    }
    if (counts[duplicate->rank]) {
        struct gpu_saved saved = gpu.driver->enter();

        if ((made = nccl.id_get(&own)) != NCCL_SUCCESS)
            nccl_describe(&attempt->cause, "ncclGetUniqueId", made);
        gpu.driver->leave(saved);
    }
    int result =
        made == NCCL_SUCCESS
            ? gcoll_allgatherv(duplicate, &own, attempt->ids, counts, offsets, GCOLL_UINT8, NULL)
            : duplicate_fail(duplicate, GCOLL_ERR_SYSTEM, attempt->cause.text);

    free(counts);
    return result;
}

/* Only a copy that the program has loaded will do: one that it has linked statically would be
 * handed another's communicator. */
static int readiness_check(const struct context *context, struct error *problem)
{
    const struct gpu_vendor *vendor = nccl_vendor_loaded();
    struct error cause;

    if (!vendor)
        error_format(&cause,
                     "the program has loaded neither NCCL nor RCCL; link it with the shared "
                     "library, or load that first");
    else if (gpu_open(vendor, -1, context->local, &cause) == 0 && nccl_bind(&cause) == 0)
        return 0;
    return error_set(problem, "on %s, %s", own_name(context), cause.text);
}

/* A problem may well be on every rank, so only one reports it and the agents are not flooded. */
static int readiness_agree(struct gcoll_comm *duplicate, struct capabilities *capabilities,
                           struct error *error)
{
    struct error problem = { "" };
    int result = capabilities_exchange(
        duplicate, readiness_check(duplicate->context, &problem) == 0, NULL, capabilities);

    if (result == GCOLL_OK && capabilities->unable >= 0 &&
        (result = gcoll_broadcast(duplicate, problem.text, sizeof(problem.text), GCOLL_UINT8,
                                  capabilities->unable, NULL)) == GCOLL_OK) {
        *error = problem;
        return GCOLL_ERR_SYSTEM;
    }
    if (result < 0 || capabilities->sharers[0] < 0)
        return result;
    int first = comm_world_rank(duplicate, capabilities->sharers[0]);

    error_format(error,
                 "ranks %d and %d share a GPU on %s, which %s does not allow; start one task for "
                 "each GPU",
                 first, comm_world_rank(duplicate, capabilities->sharers[1]),
                 node_name_of(duplicate->context, first), gpu.vendor->collectives);
    return GCOLL_ERR_STATE;
}

static int duplicate_build(struct gcoll_comm *duplicate, bool scalable, bool blocking,
                           struct ncclComm **built)
{
    int id_count = scalable ? divide_up(duplicate->size, RANKS_PER_ID) : 1;
    struct attempt *attempt = malloc(sizeof(*attempt) + id_count * sizeof(attempt->ids[0]));

    if (!attempt)
        return fail_for_memory();
    *attempt = (struct attempt){ .size = duplicate->size,
                                 .rank = duplicate->rank,
                                 .id_count = id_count,
                                 .scalable = scalable,
                                 .blocking = blocking };
    int result = ids_share(duplicate, attempt);

    if (result == GCOLL_OK)
        return attempt_make(duplicate, attempt, built);
    free(attempt);
    return result;
}

static int comm_build(struct gcoll_comm *comm, bool blocking, struct ncclComm **built, bool *splits,
                      struct error *error)
{
    struct gcoll_comm *duplicate = NULL;
    struct capabilities capabilities = { 0 };
    int result;

    error->text[0] = '\0';
    if ((result = duplicate_make(comm, &duplicate)) == GCOLL_OK &&
        (result = readiness_agree(duplicate, &capabilities, error)) == GCOLL_OK &&
        (result = duplicate_commit(duplicate)) == GCOLL_OK)
        result = duplicate_build(duplicate, capabilities.scalable, blocking, built);
    if (splits)
        *splits = capabilities.splits;
    return duplicate_finish(duplicate, result, error);
}

int nccl_build(struct gcoll_comm *comm, struct ncclComm **built, bool *splits, struct error *error)
{
    return comm_build(comm, true, built, splits, error);
}

int nccl_build_non_blocking(struct gcoll_comm *comm, struct ncclComm **built, struct error *error)
{
    return comm_build(comm, false, built, NULL, error);
}

int nccl_split(struct gcoll_comm *whole, struct ncclComm *parent, const struct gcoll_comm *part,
               struct ncclComm **built, struct error *error)
{
    struct gcoll_comm *duplicate = NULL;
    int result;

    error->text[0] = '\0';
    if ((result = duplicate_make(whole, &duplicate)) < 0 ||
        (result = duplicate_commit(duplicate)) < 0)
        return duplicate_finish(duplicate, result, error);
    struct attempt *attempt = malloc(sizeof(*attempt));

    if (!attempt)
        return duplicate_finish(duplicate, GCOLL_ERR_SYSTEM, error);
    *attempt = (struct attempt){
        .parent = parent, .blocking = true, .rank = part->rank, .color = comm_world_rank(part, 0)
    };
    return duplicate_finish(duplicate, attempt_make(duplicate, attempt, built), error);
}
