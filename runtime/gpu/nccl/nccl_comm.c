/* Prebuilds NCCL communicators on a thread, and implements gcoll_nccl.h. */
#include "gpu/nccl/nccl_comm.h"

#include <stdlib.h>

#include "gcoll_nccl.h"
#include "gpu/nccl/nccl_build.h"
#include "gpu/thread.h"
#include "util/clock.h"

enum {
    LOOK_MS = 2,
    EXIT_PATIENCE_MS = 30000
};

static struct {
    struct gcoll_comm **comms; /* NULL once the thread has ended */
    int count;
} ahead;

/* Every rank goes through the same list, so here, unlike elsewhere, all of the world is at hand to
 * split it. What fails is tried again by whoever needs it, who then gets the error. */
static void *prebuild_run(void *unused)
{
    struct gcoll_comm *world = NULL;
    struct error error;
    bool splits = false;

    for (int i = 0; i < ahead.count; i++)
        world = ahead.comms[i]->members ? world : ahead.comms[i];
    if (world)
        nccl_build(world, &world->gpu.early, &splits, &error);
    for (int i = 0; i < ahead.count; i++) {
        struct gcoll_comm *comm = ahead.comms[i];

        if (comm == world)
            continue;
        if (!world || !world->gpu.early || !splits)
            nccl_build(comm, &comm->gpu.early, NULL, &error);
        else if (nccl_split(world, world->gpu.early, comm, &comm->gpu.early, &error) < 0)
            world->gpu.early = NULL;
    }
    runtime_lock();
    free(ahead.comms);
    ahead.comms = NULL;
    runtime_unlock();
    return unused;
}

/* NCCL and the GPU's runtime would shut down beneath the thread. */
static void prebuild_stop(void)
{
    static int64_t deadline_ms;

    if (runtime.state != RUNTIME_ATTACHED || deadline_ms)
        return;
    deadline_ms = clock_ms() + EXIT_PATIENCE_MS;
    if (!gpu_lock_at_exit())
        return;
    if (ahead.comms)
        nccl_builds_stop();
    while (ahead.comms && clock_ms() < deadline_ms)
        gpu_nap(LOOK_MS);
    runtime_unlock();
}

int nccl_comms_prebuild(struct gcoll_comm **comms, int count)
{
    ahead.comms = comms;
    ahead.count = count;
    if (gpu_thread_start("gcoll-prebuild", prebuild_run, NULL)) {
        gpu_at_exit(prebuild_stop);
        return GCOLL_OK;
    }
    free(comms);
    ahead.comms = NULL;
    return fail(GCOLL_ERR_SYSTEM, "cannot start a thread; unset GCOLL_NCCL_PREBUILD");
}

/* Waits for the whole prebuild list, because NCCL wants all ranks to build in one order. */
int nccl_comm_obtain(struct gcoll_comm *comm, struct ncclComm **built, struct error *error)
{
    runtime_lock();
    while (ahead.comms)
        gpu_nap(LOOK_MS);
    runtime_unlock();
    if (!comm->gpu.early)
        return nccl_build(comm, built, NULL, error);
    *built = comm->gpu.early;
    comm->gpu.early = NULL;
    return GCOLL_OK;
}

int gcoll_nccl_of(gcoll_comm *comm, struct ncclComm **nccl_comm)
{
    struct error error;

    if (!comm || !nccl_comm)
        return fail_for_null("gcoll_nccl_of",
                             comm ? "the place for the result" : "the communicator");
    runtime_lock();
    int result = runtime_check();

    runtime_unlock();
    if (result < 0)
        return result;
    if (!comm->gpu.handed && (result = nccl_comm_obtain(comm, &comm->gpu.handed, &error)) < 0)
        return fail(result, "there is no NCCL communicator for '%s': %s", comm->name, error.text);
    *nccl_comm = comm->gpu.handed;
    return GCOLL_OK;
}

int gcoll_nccl_get(const char *name, struct ncclComm **nccl_comm)
{
    gcoll_comm *comm;

    if (!name || !nccl_comm)
        return fail_for_null("gcoll_nccl_get", name ? "the place for the result" : "the name");
    int result = gcoll_comm_get(name, &comm);

    return result < 0 ? result : gcoll_nccl_of(comm, nccl_comm);
}
