/* Runs the watcher thread, and holds up exit() for the work of the GPU's threads. */
#include "gpu/thread.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/progress.h"
#include "gpu/before_exit.h"
#include "gpu/job.h"
#include "util/clock.h"
#include "util/thread.h"

enum {
    WATCH_MS = 50,
    LOCK_PATIENCE_MS = 1000,
    /* NCCL may wait for a peer, or for a graph that the program never destroys. */
    ENDING_PATIENCE_MS = 3000
};

static struct timespec time_after(clockid_t clock, int64_t milliseconds)
{
    struct timespec now;

    clock_gettime(clock, &now);
    int64_t ns = now.tv_nsec + milliseconds * 1000000;

    return (struct timespec){ now.tv_sec + ns / 1000000000, ns % 1000000000 };
}

void gpu_wait(struct gpu_context *own, int64_t milliseconds)
{
    struct timespec limit = time_after(CLOCK_MONOTONIC, milliseconds);

    own->context->held = false;
    pthread_cond_timedwait(&own->changed, &own->context->lock, &limit);
    own->context->held = true;
}

bool gpu_lock_at_exit(struct context *context)
{
    struct timespec limit = time_after(CLOCK_REALTIME, LOCK_PATIENCE_MS);

    if (context->forked)
        return false;
    context->contenders++;
    bool taken = pthread_mutex_timedlock(&context->lock, &limit) == 0;

    context->contenders--;
    if (taken)
        context->held = true;
    return taken;
}

static void endings_await(int status, void *argument)
{
    struct gpu_context *own = argument;

    (void)status;
    if (!gpu_lock_at_exit(own->context))
        return;
    if (own->endings > 0 && !own->endings_deadline_ms)
        own->endings_deadline_ms = clock_ms() + ENDING_PATIENCE_MS;
    for (int64_t left; own->endings > 0 && (left = own->endings_deadline_ms - clock_ms()) > 0;)
        gpu_wait(own, left);
    context_unlock(own->context);
}

void gpu_ending_begin(struct gpu_context *own)
{
    /* NCCL is in use by now, so this runs before its handlers and the runtime's. */
    if (!own->awaits_endings)
        own->awaits_endings = on_exit(endings_await, own) == 0;
    own->endings++;
}

void gpu_ending_done(struct gpu_context *own)
{
    own->endings--;
    gpu_signal(own);
}

bool gpu_ending_start(struct gpu_context *own, void *(*function)(void *), void *argument)
{
    bool started = thread_start("gcoll-nccl-end", function, argument) == 0;

    if (started)
        gpu_ending_begin(own);
    return started;
}

void gpu_at_exit(struct gpu_context *own, void (*handler)(int status, void *own))
{
    on_exit(handler, own);
    if (syscall(SYS_gettid) != getpid())
        return;
    struct error cause;
    const struct before_exit *module = module_load("gpu-exit.so", "gcoll_before_exit", &cause);

    if (module)
        module->call(handler, own);
    else
        log_write(&own->context->log, LEVEL_INFO, "an exit may cut NCCL's build short: %s",
                  cause.text);
}

/* Other ranks' waits end only once this rank has played its part in the pending agreements. */
static bool agreements_are_pending(const struct gpu_context *own)
{
    const struct gpu_job *job;

    TAILQ_FOREACH (job, &own->jobs, others)
        if (job->agreement.receiving)
            return true;
    return false;
}

static void *watcher_run(void *argument)
{
    struct gpu_context *own = argument;

    context_lock(own->context);
    while (!own->exiting) {
        if (own->device.jobs > 0)
            progress_test(own->context, NULL);
        gpu_wait(own, agreements_are_pending(own) ? 1 : WATCH_MS);
    }
    context_unlock(own->context);
    return NULL;
}

static bool detached_jobs_exist(const struct gpu_context *own)
{
    const struct gpu_job *job;

    TAILQ_FOREACH (job, &own->jobs, others)
        if (job->detached)
            return true;
    return false;
}

/* There is no finalize, so a program that succeeds sees its queued collectives through. After that
 * the driver shuts down, and its errors would fail ranks that are still at work. */
static void watcher_stop(int status, void *argument)
{
    struct gpu_context *own = argument;

    own->exiting = true;
    if (!gpu_lock_at_exit(own->context))
        return;
    while (status == 0 && detached_jobs_exist(own)) {
        progress_test(own->context, NULL);
        gpu_wait(own, 1);
    }
    context_unlock(own->context);
    /* A job may have been the last to hold a communicator that was freed. */
    endings_await(status, own);
}

bool gpu_watch(struct gpu_context *own)
{
    if (!own->watching && (own->watching = thread_start("gcoll-watch", watcher_run, own) == 0))
        on_exit(watcher_stop, own);
    return own->watching;
}
