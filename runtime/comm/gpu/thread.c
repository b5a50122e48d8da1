#include "comm/gpu/thread.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "comm/gpu/job.h"
#include "comm/progress.h"

enum {
    WATCH_MS = 50
};

static bool exiting;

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

/* The driver is about to shut down, and its errors would fail ranks that are still at work. */
static void watcher_stop(void)
{
    runtime_lock();
    exiting = true;
    runtime_unlock();
}

bool gpu_watch(void)
{
    static bool watching;

    if (!watching && (watching = gpu_thread_start("gcoll-watch", watcher_run, NULL)))
        atexit(watcher_stop);
    return watching;
}
