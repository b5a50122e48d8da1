#include "gpu/nccl/nccl_build.h"

#include <stdlib.h>
#include <string.h>

#include "core/fault/failure.h"
#include "core/progress.h"
#include "gpu/nccl/census.h"
#include "gpu/parcel.h"
#include "gpu/thread.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    DERIVED_FOR_NCCL = 2, /* beside those of subset.c */
    RANKS_PER_ID = 128,
    DEFAULT_DEADLINE_MS = 300000,
    LOOK_MS = 2
};

/* NCCL's call cannot be interrupted, so it has a thread that can be left behind. */
struct attempt {
    struct ncclComm *parent, *built;
    int size, rank, color, id_count;
    bool scalable;
    bool ended, abandoned, holds_exit; /* under the lock */
    struct error cause;
    struct nccl_id ids[];
};

/* Under the lock. */
static bool stopped;
static struct gcoll_comm *gathering; /* the latest twin, while it waits for its ranks */

static void twin_stop(struct gcoll_comm *twin)
{
    failure_raise(twin, GCOLL_ERR_PEER, "rank %d on %s is exiting", runtime.rank,
                  node_name_of(runtime.rank));
    failures_settle();
}

void nccl_builds_stop(void)
{
    stopped = true;
    if (gathering)
        twin_stop(gathering);
    progress_wake();
}

/* The same ranks under a fresh ID. Its failure tells them all, and leaves the original alone. */
static int twin_make(struct gcoll_comm *comm, struct gcoll_comm **twin)
{
    int *members = comm->members ? malloc(comm->size * sizeof(int)) : NULL;

    if (comm->members && !members)
        return fail_for_memory();
    if (members)
        memcpy(members, comm->members, comm->size * sizeof(int));
    runtime_lock();
    int result = comm_make(id_derive(id_derive(comm->id, DERIVED_FOR_NCCL), comm->gpu.builds++),
                           comm->name, members, comm->size, twin);

    if (result == GCOLL_OK && stopped) {
        twin_stop(*twin);
        result = GCOLL_ERR_PEER;
    } else if (result == GCOLL_OK) {
        gathering = *twin;
    }
    runtime_unlock();
    return result;
}

static void gathering_end(const struct gcoll_comm *twin)
{
    runtime_lock();
    if (gathering == twin)
        gathering = NULL;
    runtime_unlock();
}

/* No rank enters NCCL until it knows that every other will follow, even one that exits. */
static int twin_commit(struct gcoll_comm *twin)
{
    gathering_end(twin);
    return gcoll_barrier(twin, NULL);
}

static int twin_fail(struct gcoll_comm *twin, int code, const char *cause)
{
    runtime_lock();
    failure_raise(twin, code, "on rank %d on %s, %s", runtime.rank, node_name_of(runtime.rank),
                  cause);
    failures_settle();
    runtime_unlock();
    return code;
}

static int twin_finish(struct gcoll_comm *twin, int result, struct error *error)
{
    if (result < 0 && !error->text[0]) {
        result = twin ? twin_fail(twin, result, "memory ran out") : result;
        error_format(error, "%s", twin ? twin->cause.text : "out of memory");
        result = twin ? twin->error : result;
    }
    gathering_end(twin);
    gcoll_comm_free(twin);
    return result;
}

static void *attempt_run(void *argument)
{
    struct attempt *attempt = argument;
    struct gpu_visit visit = gpu.driver->enter();
    struct ncclComm *built = NULL;
    enum nccl_result result =
        attempt->parent ? nccl.split(attempt->parent, attempt->color, attempt->rank, &built, NULL)
        : attempt->scalable ? nccl.init_scalable(&built, attempt->size, attempt->rank,
                                                 attempt->id_count, attempt->ids, NULL)
                            : nccl.init(&built, attempt->size, attempt->ids[0], attempt->rank);

    if (result != NCCL_SUCCESS)
        nccl_describe(&attempt->cause, attempt->parent ? "ncclCommSplit" : "ncclCommInitRank",
                      result);
    runtime_lock();
    bool abandoned = attempt->abandoned;

    attempt->built = result == NCCL_SUCCESS ? built : NULL;
    attempt->ended = true;
    runtime_unlock();
    if (abandoned && result == NCCL_SUCCESS)
        nccl.abort(built);
    gpu.driver->leave(visit);
    if (abandoned && attempt->holds_exit)
        gpu_ending_done();
    if (abandoned)
        free(attempt);
    return NULL;
}

/* False if the attempt was left to its thread. A receive that never comes makes the engine look
 * for ranks that have ended. */
static bool attempt_await(struct gcoll_comm *twin, struct attempt *attempt)
{
    const struct gcoll_request owner = { .comm = twin, .number = INT32_MAX };
    uint32_t limit_ms = runtime.table->collective_timeout_ms ? runtime.table->collective_timeout_ms
                                                             : DEFAULT_DEADLINE_MS;
    int64_t deadline_ms = clock_ms() + limit_ms;

    runtime_lock();
    struct gcoll_request *lookout = parcel_recv(
        &owner, (struct parcel_label){ .rank = wrap(twin->rank - 1, twin->size) }, NULL, 0);

    while (!attempt->ended && !twin->error) {
        if (clock_ms() >= deadline_ms)
            failure_raise(twin, GCOLL_ERR_TIMEOUT,
                          "on rank %d on %s, %s has not built its communicator within %g s; run "
                          "with NCCL_DEBUG=INFO, or raise GCOLL_COLLECTIVE_TIMEOUT",
                          runtime.rank, node_name_of(runtime.rank), gpu.maker->collectives,
                          limit_ms / 1000.0);
        gpu_progress();
        gpu_nap(LOOK_MS);
    }
    parcel_free(&lookout);
    bool ended = attempt->ended;

    attempt->abandoned = !ended;
    /* One that has missed its deadline is stuck, but any other may be in the midst of its work. */
    attempt->holds_exit = !ended && twin->error != GCOLL_ERR_TIMEOUT;
    if (attempt->holds_exit)
        gpu_ending_begin();
    runtime_unlock();
    return ended;
}

static void *abort_run(void *built)
{
    struct gpu_visit visit = gpu.driver->enter();

    nccl.abort(built);
    gpu.driver->leave(visit);
    gpu_ending_done();
    return NULL;
}

/* Takes over the attempt. */
static int attempt_make(struct gcoll_comm *twin, struct attempt *attempt, struct ncclComm **built)
{
    if (!gpu_thread_start("gcoll-nccl", attempt_run, attempt))
        error_format(&attempt->cause, "no thread can be started; raise `ulimit -u`");
    else if (!attempt_await(twin, attempt))
        return GCOLL_ERR_PEER;
    int result = attempt->built ? gcoll_barrier(twin, NULL)
                                : twin_fail(twin, GCOLL_ERR_SYSTEM, attempt->cause.text);

    if (result == GCOLL_OK)
        *built = attempt->built;
    else if (attempt->built)
        gpu_ending_start(abort_run, attempt->built);
    free(attempt);
    return result;
}

/* Each ID comes from the first of the ranks that NCCL has check in there. */
static int ids_share(struct gcoll_comm *twin, struct attempt *attempt)
{
    size_t *counts = calloc(2 * (size_t)twin->size, sizeof(size_t)), *offsets = counts + twin->size;
    int share = twin->size / attempt->id_count, larger = twin->size % attempt->id_count;
    enum nccl_result made = NCCL_SUCCESS;
    struct nccl_id own;

    if (!counts)
        return fail_for_memory();
    for (int i = 0; i < attempt->id_count; i++) {
        counts[i * share + int_min(i, larger)] = sizeof(own);
        offsets[i * share + int_min(i, larger)] = i * sizeof(own);
    }
    if (counts[twin->rank]) {
        struct gpu_visit visit = gpu.driver->enter();

        if ((made = nccl.id_get(&own)) != NCCL_SUCCESS)
            nccl_describe(&attempt->cause, "ncclGetUniqueId", made);
        gpu.driver->leave(visit);
    }
    int result = made == NCCL_SUCCESS ? gcoll_allgatherv(twin, &own, attempt->ids, counts, offsets,
                                                         GCOLL_UINT8, NULL)
                                      : twin_fail(twin, GCOLL_ERR_SYSTEM, attempt->cause.text);

    free(counts);
    return result;
}

/* Only a copy that the program has loaded will do: one that it has linked statically would be
 * handed another's communicator. */
static int readiness_check(struct error *problem)
{
    const struct gpu_maker *maker = nccl_maker_loaded();
    struct error cause;

    if (!maker)
        error_format(&cause,
                     "the program has loaded neither NCCL nor RCCL; link it with the shared "
                     "library, or load that first");
    else if (gpu_open(maker, -1, runtime.local, &cause) == 0 && nccl_bind(&cause) == 0)
        return 0;
    return error_set(problem, "on rank %d on %s, %s", runtime.rank, node_name_of(runtime.rank),
                     cause.text);
}

/* What may well be wrong on every rank is told by one, so that the agents are not flooded. */
static int readiness_agree(struct gcoll_comm *twin, struct census *census, struct error *error)
{
    struct error problem = { "" };
    int result = census_take(twin, readiness_check(&problem) == 0, NULL, census);

    if (result == GCOLL_OK && census->unable >= 0 &&
        (result = gcoll_broadcast(twin, problem.text, sizeof(problem.text), GCOLL_UINT8,
                                  census->unable, NULL)) == GCOLL_OK) {
        *error = problem;
        return GCOLL_ERR_SYSTEM;
    }
    if (result < 0 || census->sharers[0] < 0)
        return result;
    int first = comm_world_rank(twin, census->sharers[0]);

    error_format(error,
                 "ranks %d and %d share a GPU on %s, which %s does not allow; start one task for "
                 "each GPU",
                 first, comm_world_rank(twin, census->sharers[1]), node_name_of(first),
                 gpu.maker->collectives);
    return GCOLL_ERR_STATE;
}

static int twin_build(struct gcoll_comm *twin, bool scalable, struct ncclComm **built)
{
    int id_count = scalable ? divide_up(twin->size, RANKS_PER_ID) : 1;
    struct attempt *attempt = malloc(sizeof(*attempt) + id_count * sizeof(attempt->ids[0]));

    if (!attempt)
        return fail_for_memory();
    *attempt = (struct attempt){
        .size = twin->size, .rank = twin->rank, .id_count = id_count, .scalable = scalable
    };
    int result = ids_share(twin, attempt);

    if (result == GCOLL_OK)
        return attempt_make(twin, attempt, built);
    free(attempt);
    return result;
}

int nccl_build(struct gcoll_comm *comm, struct ncclComm **built, bool *splits, struct error *error)
{
    struct gcoll_comm *twin = NULL;
    struct census census = { 0 };
    int result;

    error->text[0] = '\0';
    if ((result = twin_make(comm, &twin)) == GCOLL_OK &&
        (result = readiness_agree(twin, &census, error)) == GCOLL_OK &&
        (result = twin_commit(twin)) == GCOLL_OK)
        result = twin_build(twin, census.scalable, built);
    if (splits)
        *splits = census.splits;
    return twin_finish(twin, result, error);
}

int nccl_split(struct gcoll_comm *whole, struct ncclComm *parent, const struct gcoll_comm *part,
               struct ncclComm **built, struct error *error)
{
    struct gcoll_comm *twin = NULL;
    int result;

    error->text[0] = '\0';
    if ((result = twin_make(whole, &twin)) < 0 || (result = twin_commit(twin)) < 0)
        return twin_finish(twin, result, error);
    struct attempt *attempt = malloc(sizeof(*attempt));

    if (!attempt)
        return twin_finish(twin, GCOLL_ERR_SYSTEM, error);
    *attempt =
        (struct attempt){ .parent = parent, .rank = part->rank, .color = comm_world_rank(part, 0) };
    return twin_finish(twin, attempt_make(twin, attempt, built), error);
}
