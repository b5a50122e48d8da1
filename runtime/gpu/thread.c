/* Starts the GPU helper threads, runs the watcher thread, and holds up exit() for their work. */
#include "gpu/thread.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/progress.h"
#include "gpu/job.h"
#include "util/clock.h"

enum {
    WATCH_MS = 50,
    /* NCCL searches the topology on its caller's stack, and counts on this much. Under
     * `ulimit -s unlimited` a thread would get 2 MiB. */
    STACK_BYTES = 8 << 20,
    /* NCCL may wait for a peer, or for a graph that the program never destroys. */
    ENDING_PATIENCE_MS = 3000
};

static _Atomic bool exiting;
static _Atomic int endings;

bool gpu_thread_start(const char *name, void *(*function)(void *), void *argument)
{
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    size_t stack_bytes = 0;

    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < STACK_BYTES)
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, &attributes, function, argument) == 0;

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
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

void gpu_ending_begin(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;

    /* NCCL is in use by now, so this runs before its handlers and the runtime's. */
    if (!atomic_flag_test_and_set(&registered))
        atexit(endings_await);
    endings++;
}

bool gpu_ending_start(void *(*function)(void *), void *argument)
{
    gpu_ending_begin();
    bool started = gpu_thread_start("gcoll-nccl-end", function, argument);

    endings -= !started;
    return started;
}

void gpu_ending_done(void)
{
    endings--;
}

/* How C++ destroys a thread's own objects, which exit() does first. */
int thread_destructor_add(void (*destructor)(void *), void *argument,
                          void *library) __asm__("__cxa_thread_atexit_impl");

static void handler_call(void *handler)
{
    ((void (*)(void))handler)();
}

void gpu_at_exit(void (*handler)(void))
{
    atexit(handler);
    if (syscall(SYS_gettid) == getpid())
        thread_destructor_add(handler_call, (void *)handler, &exiting);
}

bool gpu_lock_at_exit(void)
{
    struct timespec limit;

    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_mutex_timedlock(&runtime.lock, &limit) != 0)
        return false;
    runtime.held = true;
    return true;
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

/* Other ranks' waits end only once this rank has played its part in the pending agreements. */
static bool agreements_are_pending(void)
{
    const struct gpu_job *job;

    TAILQ_FOREACH (job, &gpu_jobs, others)
        if (job->agreement.receiving)
            return true;
    return false;
}

static void *watcher_run(void *unused)
{
    runtime_lock();
    while (!exiting) {
        if (gpu_jobs_exist())
            gpu_progress();
        gpu_nap(agreements_are_pending() ? 1 : WATCH_MS);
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
 * the driver shuts down, and its errors would fail ranks that are still at work. */
static void watcher_stop(int status, void *unused)
{
    (void)unused;
    exiting = true;
    if (!gpu_lock_at_exit())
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
