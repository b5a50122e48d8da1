#include "comm/gpu/thread.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "comm/gpu/job.h"
#include "comm/progress.h"

enum {
    WATCH_MS = 50
};

static _Atomic bool exiting;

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
}

bool gpu_watch(void)
{
    static bool watching;

    if (!watching && (watching = gpu_thread_start("gcoll-watch", watcher_run, NULL)))
        on_exit(watcher_stop, NULL);
    return watching;
}
