/* The polling and sleeping loop of waiting threads, and the optional progress thread. */
#include "core/progress.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "core/fault/failure.h"
#include "core/p2p/transfer.h"
#include "gpu/job.h"
#include "transport/rdma/fabric.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "util/clock.h"

enum {
    SPIN_POLLS = 32,
    VERBS_SPIN_POLLS = 256, /* polling verbs needs no system call */
    FABRIC_POLLS_PER_EPOLL = 64,
    SPIN_TURNS = 1024, /* about as long as a system call */
    YIELD_NS = 1000000,
    EVENT_BATCH = 32,
    TEST_POLLS = 64,
    TEST_AUDIT_MS = 10,
    BLOCKED_SLEEP_MS = 20,
};

int progress_sleepers;

/* One thread sleeps in epoll, and any others on this condition. */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool epoll_taken, doorbell_rung;
/* The progress thread works only while requests run and no thread of the program waits. */
static pthread_cond_t unattended = PTHREAD_COND_INITIALIZER;
static bool thread_idle;
static int waiters;
static unsigned ticks;

static void condition_wait(pthread_cond_t *condition)
{
    runtime.held = false;
    pthread_cond_wait(condition, &runtime.lock);
    runtime.held = true;
}

/* Checks the descriptors first: unlike a socket's send(), this write would succeed on a file that
 * the program has opened under the same number. */
void progress_ring(int doorbell)
{
    if (descriptors_check())
        eventfd_write(runtime.doorbells[doorbell], 1);
}

static void epoll_interrupt(void)
{
    if (epoll_taken && !doorbell_rung)
        progress_ring(runtime.local % MAX_DOORBELLS);
    doorbell_rung = epoll_taken;
}

void progress_wake(void)
{
    pthread_cond_broadcast(&changed);
    epoll_interrupt();
}

void progress_hand_over(void)
{
    progress_announce();
    if (thread_idle && waiters == 0 && !LIST_EMPTY(&running_requests))
        pthread_cond_signal(&unattended);
}

static bool events_poll(void)
{
    struct epoll_event events[EVENT_BATCH];
    /* Polling epoll while another thread sleeps in it could swallow that thread's doorbell. */
    int count = epoll_taken ? 0 : epoll_wait(runtime.epoll_fd, events, EVENT_BATCH, 0);
    bool moved = false;

    for (int i = 0; i < count; i++) {
        struct watcher *watcher = events[i].data.ptr;

        if (watcher) {
            watcher->ready(watcher, events[i].events);
            executors_run_ready();
            moved = true;
        }
    }
    return moved;
}

static bool fabric_and_links_poll(void)
{
    static unsigned polls;
    struct fabric *fabric = runtime.fabric; /* which descriptors_check() may take away */
    bool moved = fabric_poll(fabric);

    if (!fabric_needs_links(fabric) && ++polls % FABRIC_POLLS_PER_EPOLL)
        return moved;
    tcp_measure(runtime.tcp);
    return events_poll() || moved;
}

static bool network_poll(void)
{
    if (runtime.fabric)
        return fabric_and_links_poll();
    int moved = transfers_remote == 1 && ticks % 8 ? tcp_poll_expected(runtime.tcp) : -1;

    tcp_measure(runtime.tcp);
    return moved < 0 ? events_poll() : moved;
}

static bool poll_once(void)
{
    bool moved = shm_poll(runtime.shm);

    ticks++;
    if (transfers_remote ? !moved || ticks % 16 == 0 : runtime.tcp && ticks % 64 == 0)
        moved |= network_poll();
    executors_run_ready();
    if (gpu_jobs_exist())
        moved |= gpu_jobs_poll();
    return failures_settle() || moved;
}

static int sleep_limit_ms(int audit_ms)
{
    if ((runtime.tcp && tcp_measure(runtime.tcp)) || gpu_jobs_exist())
        return 1;
    if (shm_is_blocked(runtime.shm) && (audit_ms < 0 || audit_ms > BLOCKED_SLEEP_MS))
        return BLOCKED_SLEEP_MS;
    return audit_ms;
}

static void sleep_once(void)
{
    struct epoll_event event;

    if (epoll_taken) {
        epoll_interrupt();
        progress_sleepers++;
        condition_wait(&changed);
        progress_sleepers--;
        return;
    }
    if (!descriptors_check() || events_poll())
        return;
    if (runtime.fabric && !fabric_arm(runtime.fabric)) {
        executors_run_ready();
        return;
    }
    int timeout_ms = sleep_limit_ms(failure_audit());

    if (failures_settle() || !shm_arm(runtime.shm))
        return;
    epoll_taken = true;
    progress_sleepers++;
    runtime_unlock();
    epoll_wait(runtime.epoll_fd, &event, 1, timeout_ms);
    runtime_lock();
    progress_sleepers--;
    epoll_taken = doorbell_rung = false;
    shm_disarm(runtime.shm);
    events_poll();
}

static void yield_once(void)
{
    runtime_unlock();
    sched_yield();
    runtime_lock();
}

/* How far a waiter has got from spinning, through yielding, to sleeping. */
struct patience {
    int polls;
    int64_t yield_until_ns;
};

static int spin_polls(void)
{
    return transfers_remote && runtime.fabric && table_fabric(runtime.table)->kind == FABRIC_VERBS
               ? VERBS_SPIN_POLLS
               : SPIN_POLLS;
}

static void wait_step(struct patience *patience)
{
    if (poll_once()) {
        *patience = (struct patience){ 0 };
        if (atomic_load_explicit(&runtime.contenders, memory_order_relaxed))
            yield_once();
    } else if (!runtime.crowded && patience->polls < spin_polls()) {
        patience->polls++;
        if (!transfers_remote)
            shm_spin(runtime.shm, SPIN_TURNS);
    } else if (!patience->yield_until_ns) {
        patience->yield_until_ns = clock_ns() + YIELD_NS;
        yield_once();
    } else if (clock_ns() < patience->yield_until_ns) {
        yield_once();
    } else {
        sleep_once();
    }
}

static bool any_failed(struct gcoll_request *const *requests, int count)
{
    for (int i = 0; i < count; i++)
        if (requests[i]->active && !requests[i]->running && requests[i]->result < 0)
            return true;
    return false;
}

void progress_wait(struct gcoll_request *const *requests, int count)
{
    struct patience patience = { 0 };
    unsigned settled = 0;

    waiters++;
    for (int i = 0; i < count; i++)
        requests[i]->awaited = true;
    for (int i = 0; i < count; i++) {
        while (requests[i]->running) {
            if (settled != failures_settled && any_failed(requests, count))
                break;
            settled = failures_settled;
            wait_step(&patience);
        }
    }
    for (int i = 0; i < count; i++)
        requests[i]->awaited = false;
    waiters--;
    progress_hand_over();
}

void progress_test(const struct gcoll_request *request)
{
    static int64_t audited_ms;

    for (int i = 0; i < TEST_POLLS && request->running; i++)
        if (!poll_once())
            break;
    if (!request->running || clock_ms() - audited_ms < TEST_AUDIT_MS)
        return;
    audited_ms = clock_ms();
    if (descriptors_check())
        events_poll();
    failure_audit();
    failures_settle();
}

static void *progress_thread(void *unused)
{
    struct patience patience = { 0 };

    runtime_lock();
    for (;;) {
        if (waiters > 0 || LIST_EMPTY(&running_requests)) {
            progress_announce();
            thread_idle = true;
            condition_wait(&unattended);
            thread_idle = false;
            patience = (struct patience){ 0 };
        } else {
            wait_step(&patience);
        }
    }
    return unused;
}

int progress_setup(void)
{
    sigset_t all, before;
    pthread_t thread;

    if (!runtime.table->progress_thread)
        return GCOLL_OK;
    /* The program's signals are not for this thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread, NULL, progress_thread, NULL);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return fail(GCOLL_ERR_SYSTEM, "cannot start the progress thread (%s); unset GCOLL_PROGRESS",
                    strerror(cause));
    pthread_setname_np(thread, "gcoll-progress");
    pthread_detach(thread);
    return GCOLL_OK;
}
