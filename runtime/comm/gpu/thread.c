#include "comm/gpu/thread.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "comm/gpu/job.h"
#include "comm/progress.h"
#include "step/clock.h"

enum {
    WATCH_MS = 50,
    /* NCCL may wait for a peer, or for a graph that the program never destroys. */
    ENDING_PATIENCE_MS = 3000
};

static _Atomic bool exiting;
static _Atomic int endings;

bool gpu_thread_start(const char *name, void *(*function)(void *), void *argument)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, function, argument) == 0;

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return started;
}

static void endings_await(void)
{
    static int64_t deadline_ms;

    if (endings > 0 && !deadline_ms)
        deadline_ms = clock_ms() + ENDING_PATIENCE_MS;
    while (endings > 0 && runtime.state == RUNTIME_ATTACHED && clock_ms() < deadline_ms)
        poll(NULL, 0, 1);
}

bool gpu_ending_start(void *(*function)(void *), void *argument)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;

    /* NCCL is in use by now, so this runs before its handlers and the runtime's. */
    if (!atomic_flag_test_and_set(&registered))
        atexit(endings_await);
    endings++;
    bool started = gpu_thread_start("gcoll-nccl-end", function, argument);

    endings -= !started;
    return started;
}

void gpu_ending_done(void)
{
    endings--;
}

void gpu_progress(void)
{
    static const struct gcoll_request endless = { .running = 1 };

    progress_test(&endless);
}

void gpu_nap(int milliseconds)
{
    runtime_unlock();
    poll(NULL, 0, milliseconds);
    runtime_lock();
}

static void *watcher_run(void *unused)
{
    runtime_lock();
    while (!exiting) {
        if (gpu_jobs_exist())
            gpu_progress();
        gpu_nap(WATCH_MS);
    }
    runtime_unlock();
    return unused;
}

static bool detached_jobs_exist(void)
{
    const struct gpu_job *job;

    TAILQ_FOREACH (job, &gpu_jobs, others)
        if (job->detached)
            return true;
    return false;
}

/* There is no finalize, so a program that succeeds sees its queued collectives through. After that
 * the driver shuts down, and its errors would fail ranks that are still at work. The lock may be
 * this thread's own, if a signal handler exits. */
static void watcher_stop(int status, void *unused)
{
    struct timespec limit;

    (void)unused;
    exiting = true;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_mutex_timedlock(&runtime.lock, &limit) != 0)
        return;
    while (status == 0 && runtime.state == RUNTIME_ATTACHED && detached_jobs_exist()) {
        gpu_progress();
        gpu_nap(1);
    }
    runtime_unlock();
    /* A job may have been the last to hold a communicator that was freed. */
    endings_await();
}

bool gpu_watch(void)
{
    static bool watching;

    if (!watching && (watching = gpu_thread_start("gcoll-watch", watcher_run, NULL)))
        on_exit(watcher_stop, NULL);
    return watching;
}
