/* Prebuilds NCCL communicators on a thread, and implements gcoll_nccl.h. */
#include "gpu/nccl/nccl_comm.h"

#include <stdio.h>

#include "core/last_error.h"
#include "core/prebuilt.h"
#include "gcoll_nccl.h"
#include "gpu/device.h"
#include "gpu/nccl/nccl_build.h"
#include "gpu/thread.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/thread.h"

enum {
    EXIT_PATIENCE_MS = 30000
};

/* Every rank goes through the same list, so here, unlike elsewhere, all of the world is at hand to
 * split it. What fails is tried again by whoever needs it, who then gets the error. */
static void *prebuild_run(void *argument)
{
    struct gpu_context *own = argument;
    struct gcoll_comm *world = NULL;
    struct error error;
    bool splits = false;

    for (int i = 0; i < own->prebuild_count; i++)
        if (own->prebuilds[i] == own->context->comms.prebuilt[PREBUILT_WORLD])
            world = own->prebuilds[i];
    if (world)
        nccl_build(world, &world->gpu->prebuilt, &splits, &error);
    for (int i = 0; i < own->prebuild_count; i++) {
        struct gcoll_comm *comm = own->prebuilds[i];

        if (comm == world)
            continue;
        if (!world || !world->gpu->prebuilt || !splits)
            nccl_build(comm, &comm->gpu->prebuilt, NULL, &error);
        else if (nccl_split(world, world->gpu->prebuilt, comm, &comm->gpu->prebuilt, &error) < 0)
            world->gpu->prebuilt = NULL;
    }
    context_lock(own->context);
    own->prebuilding = false;
    gpu_signal(own);
    context_unlock(own->context);
    return NULL;
}

/* NCCL and the GPU's runtime would shut down beneath the thread. */
static void prebuild_stop(int status, void *argument)
{
    struct gpu_context *own = argument;
    int64_t deadline_ms = clock_ms() + EXIT_PATIENCE_MS;

    (void)status;
    if (!gpu_lock_at_exit(own->context))
        return;
    if (own->prebuilding && !own->builds_stopped) {
        nccl_builds_stop(own);
        for (int64_t left; own->prebuilding && (left = deadline_ms - clock_ms()) > 0;)
            gpu_wait(own, left);
    }
    context_unlock(own->context);
}

static int prebuild_list(struct context *context, int *count)
{
    struct word rest = word_of(context->table->nccl_prebuild), item;
    char name[sizeof(context->table->nccl_prebuild)];
    gcoll_comm *comm;
    int result;

    while (word_split(&rest, ',', &item)) {
        int earlier = 0;

        if (item.length == 0)
            continue;
        snprintf(name, sizeof(name), "%.*s", item.length, item.start);
        if ((result = prebuilt_get(context, name, " for GCOLL_NCCL_PREBUILD", &comm)) < 0 ||
            (result = gpu_state_open(comm)) < 0)
            return result;
        gcoll_comm **comms = gpu_context_of(context)->prebuilds;

        while (earlier < *count && comms[earlier] != comm)
            earlier++;
        comms[earlier] = comm;
        *count += earlier == *count;
    }
    return GCOLL_OK;
}

int nccl_comms_prebuild(struct context *context)
{
    int count = 0, result;

    if (context->device && gpu_context_of(context)->prebuild_count > 0)
        return GCOLL_OK;
    if ((result = prebuild_list(context, &count)) < 0 || count == 0)
        return result;
    struct gpu_context *own = gpu_context_of(context);

    own->prebuild_count = count;
    if (thread_start("gcoll-prebuild", prebuild_run, own) != 0) {
        own->prebuild_count = 0;
        return fail(GCOLL_ERR_SYSTEM, "cannot start a thread; unset GCOLL_NCCL_PREBUILD");
    }
    own->prebuilding = true;
    gpu_at_exit(own, prebuild_stop);
    return GCOLL_OK;
}

/* NCCL wants all ranks to build in one order. */
static void prebuild_await(const struct gcoll_comm *comm)
{
    struct gpu_context *own = gpu_context_of(comm->context);

    context_lock(own->context);
    while (own->prebuilding)
        gpu_wait(own, EXIT_PATIENCE_MS);
    context_unlock(own->context);
}

int nccl_comm_build_own(struct gcoll_comm *comm, struct ncclComm **built, struct error *error)
{
    prebuild_await(comm);
    return nccl_build_non_blocking(comm, built, error);
}

static int programs_obtain(struct gcoll_comm *comm, struct ncclComm **built, struct error *error)
{
    prebuild_await(comm);
    if (!comm->gpu->prebuilt)
        return nccl_build(comm, built, NULL, error);
    *built = comm->gpu->prebuilt;
    comm->gpu->prebuilt = NULL;
    return GCOLL_OK;
}

int gcoll_nccl_of(gcoll_comm *comm, struct ncclComm **nccl_comm)
{
    struct error error;

    if (!comm || !nccl_comm)
        return fail_for_null("gcoll_nccl_of",
                             comm ? "the place for the result" : "the communicator");
    int result = gpu_state_enter(comm);

    if (result < 0)
        return result;
    if (!comm->gpu->handed && (result = programs_obtain(comm, &comm->gpu->handed, &error)) < 0)
        return fail(result, "there is no NCCL communicator for '%s': %s", comm->name, error.text);
    *nccl_comm = comm->gpu->handed;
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
