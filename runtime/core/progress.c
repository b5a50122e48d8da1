/* The polling and sleeping loop of waiting threads, and the optional progress thread. */
#include "core/progress.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "core/agent_client.h"
#include "core/callback.h"
#include "core/device.h"
#include "core/executor.h"
#include "core/fault/audit.h"
#include "util/clock.h"
#include "util/thread.h"

enum {
    YIELD_NS = 1000000,
    /* A yield this long has given the CPU to a process that computes. */
    COSTLY_YIELD_NS = 500000,
    CROWDED_YIELDS = 4,
    CROWDED_FACTOR = 50,
    CROWDED_SPINS = 8, /* times the transport's; about 0.1 ms */
    EVENT_BATCH = 32,
    TEST_POLLS = 64,
    TEST_AUDIT_MS = 10,
    /* Between polls of another library: with a CPU for each rank, and without. */
    POLL_NS = 20000,
    SHARED_POLL_NS = 2000000,
    POLLED_SLEEP_MS = 1,
    THREAD_DELAY_NS = 4000000,
    THREAD_LOOKS = 25,
};

static void condition_wait(struct context *context, pthread_cond_t *condition)
{
    context->held = false;
    pthread_cond_wait(condition, &context->lock);
    context->held = true;
}

static void condition_wait_until(struct context *context, pthread_cond_t *condition,
                                 int64_t until_ms)
{
    context->held = false;
    pthread_cond_timedwait(condition, &context->lock,
                           &(struct timespec){ until_ms / 1000, until_ms % 1000 * 1000000 });
    context->held = true;
}

void progress_hand_over(struct context *context)
{
    struct progress *progress = &context->progress;

    context_wake(context);
    if (progress->thread_idle && progress->waiters == 0 && !LIST_EMPTY(&context->running))
        pthread_cond_signal(&progress->unattended);
    if (context->callbacks.pending > 0 && progress->waiters == 0)
        pthread_cond_signal(&context->callbacks.wanted);
}

bool progress_poll_watchers(struct context *context)
{
    struct epoll_event events[EVENT_BATCH];
    /* Polling epoll while another thread sleeps in it could swallow that thread's doorbell. */
    int count = context->progress.epoll_taken
                    ? 0
                    : epoll_wait(context->host.epoll_fd, events, EVENT_BATCH, 0);
    bool moved = false;

    for (int i = 0; i < count; i++) {
        struct watcher *watcher = events[i].data.ptr;

        if (watcher) {
            watcher->ready(watcher, events[i].events);
            executors_run_ready(context);
            moved = true;
        }
    }
    return moved;
}

bool progress_settle(struct context *context)
{
    if (!context->failures.unsettled)
        return false;
    executors_run_ready(context);
    context->failures.unsettled = false;
    context->failures.settled++;
    for (struct gcoll_request *each = LIST_FIRST(&context->running), *next; each; each = next) {
        next = LIST_NEXT(each, others);
        if (each->comm->error)
            request_cancel(each);
    }
    transfers_drop_failed(context);
    return true;
}

static bool device_is_busy(const struct context *context)
{
    return context->device && context->device->jobs > 0;
}

/* True if anything moved. */
static bool progress_once(struct context *context)
{
    bool moved = context->intranode->ops->poll(context->intranode, 0);
    unsigned ticks = ++context->progress.ticks;

    if (context->internode && (context->p2p.remote ? !moved || ticks % 16 == 0 : ticks % 64 == 0))
        moved |= context->internode->ops->poll(context->internode, context->p2p.remote);
    /* A transport may have ended a transfer as it prepared for sleep. */
    moved |= context->p2p.ready != NULL;
    executors_run_ready(context);
    if (device_is_busy(context))
        moved |= context->device->ops->poll(context->device);
    return progress_settle(context) || moved;
}

/* Of two limits in milliseconds, where -1 is none. */
static int limit_min(int a, int b)
{
    return a < 0 || (b >= 0 && b < a) ? b : a;
}

/* `until_ms` is 0 for no limit. */
static void sleep_once(struct context *context, int64_t until_ms)
{
    struct progress *progress = &context->progress;
    struct transport *intranode = context->intranode;
    struct epoll_event event;

    if (progress->epoll_taken) {
        context_interrupt(context);
        progress->sleepers++;
        if (until_ms)
            condition_wait_until(context, &progress->changed, until_ms);
        else
            condition_wait(context, &progress->changed);
        progress->sleepers--;
        return;
    }
    if (!agent_client_check(context) || progress_poll_watchers(context))
        return;
    int limit_ms = context->internode ? context->internode->ops->arm(context->internode) : -1;

    if (limit_ms == 0)
        return;
    limit_ms = limit_min(limit_min(limit_ms, audit_run(context)), device_is_busy(context) ? 1 : -1);
    if (until_ms)
        limit_ms = limit_min(limit_ms, (int)MAX(until_ms - clock_ms(), 0));
    int local_ms = progress_settle(context) ? 0 : intranode->ops->arm(intranode);

    if (local_ms == 0)
        return;
    progress->epoll_taken = true;
    progress->sleepers++;
    context_unlock(context);
    epoll_wait(context->host.epoll_fd, &event, 1, limit_min(limit_ms, local_ms));
    context_lock(context);
    progress->sleepers--;
    progress->epoll_taken = progress->doorbell_rung = false;
    if (intranode->ops->disarm)
        intranode->ops->disarm(intranode);
    progress_poll_watchers(context);
}

static void yield_once(struct context *context)
{
    context_unlock(context);
    sched_yield();
    context_lock(context);
}

/* How far a waiter has got from spinning, through yielding, to sleeping. */
struct patience {
    int polls;
    int64_t idle_since_ns;
    int64_t until_ms;   /* when the wait ends in any case, or 0 */
    void (*poll)(void); /* another library's, which cannot wake this thread */
    int64_t polled_ns;
};

static void spin_once(struct transport *likely, struct patience *patience)
{
    patience->polls++;
    if (likely->ops->spin)
        likely->ops->spin(likely);
}

/* A daemon or a hypervisor takes the CPU now and then, so only several in close succession count.
 */
static void costly_yield_note(struct progress *progress, int64_t began_ns, int64_t lost_ns)
{
    progress->costly_yields =
        began_ns - progress->crowded_until_ns < 3 * lost_ns ? progress->costly_yields + 1 : 1;
    progress->crowded_until_ns =
        began_ns + (progress->costly_yields >= CROWDED_YIELDS ? CROWDED_FACTOR : 1) * lost_ns;
}

/* Short waits do without it. True if it has run, after which the waiter must look at its requests
 * again, because the lock was released. */
static bool other_library_poll(struct context *context, struct patience *patience, int64_t now_ns)
{
    if (!patience->polled_ns)
        patience->polled_ns = now_ns;
    if (now_ns - patience->polled_ns < (context->oversubscribed ? SHARED_POLL_NS : POLL_NS))
        return false;
    context_unlock(context);
    patience->poll();
    patience->polled_ns = clock_ns();
    context_lock(context);
    return true;
}

/* A process that computes on the rank's CPU, such as a child that loads data, keeps it for a whole
 * time slice after a yield, but gives way at once to a sleeper that wakes. So such yields are
 * followed by a time without any. */
static void idle_step(struct context *context, struct transport *likely, struct patience *patience)
{
    int64_t now_ns = clock_ns();
    bool is_crowded = now_ns < context->progress.crowded_until_ns;

    if (!patience->idle_since_ns)
        patience->idle_since_ns = now_ns;
    if (patience->poll && other_library_poll(context, patience, now_ns))
        return;
    if (is_crowded && patience->polls < CROWDED_SPINS * likely->spin_polls) {
        spin_once(likely, patience);
    } else if (is_crowded || now_ns - patience->idle_since_ns >= YIELD_NS) {
        sleep_once(context, patience->poll ? clock_ms() + POLLED_SLEEP_MS : patience->until_ms);
    } else {
        context_unlock(context);
        sched_yield();
        int64_t lost_ns = context->oversubscribed ? 0 : clock_ns() - now_ns;

        context_lock(context);
        if (lost_ns > COSTLY_YIELD_NS)
            costly_yield_note(&context->progress, now_ns, MIN(lost_ns, 20 * COSTLY_YIELD_NS));
    }
}

static void wait_step(struct context *context, struct patience *patience)
{
    bool moved = progress_once(context);
    struct transport *likely =
        context->p2p.remote && context->internode ? context->internode : context->intranode;

    if (moved) {
        *patience = (struct patience){ .until_ms = patience->until_ms, .poll = patience->poll };
        if (atomic_load_explicit(&context->contenders, memory_order_relaxed))
            yield_once(context);
    } else if (!context->oversubscribed && patience->polls < likely->spin_polls) {
        spin_once(likely, patience);
    } else {
        idle_step(context, likely, patience);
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
    struct context *context = requests[0]->context;
    struct patience patience = { .poll = requests[0]->comm->poll };
    unsigned settled = 0;

    context->progress.waiters++;
    for (int i = 0; i < count; i++)
        requests[i]->awaited = true;
    for (int i = 0; i < count; i++) {
        while (requests[i]->running) {
            if (settled != context->failures.settled && any_failed(requests, count))
                break;
            settled = context->failures.settled;
            wait_step(context, &patience);
        }
    }
    for (int i = 0; i < count; i++)
        requests[i]->awaited = false;
    context->progress.waiters--;
    progress_hand_over(context);
}

void progress_wait_for(struct gcoll_request *request, int timeout_ms)
{
    struct context *context = request->context;
    struct patience patience = { .until_ms = clock_ms() + timeout_ms };

    context->progress.waiters++;
    request->awaited = true;
    profile_wait_begin(context);
    while (request->running && clock_ms() < patience.until_ms)
        wait_step(context, &patience);
    profile_wait_end(context);
    request->awaited = false;
    context->progress.waiters--;
    progress_hand_over(context);
}

struct callback *progress_next_callback(struct context *context)
{
    struct callbacks *callbacks = &context->callbacks;
    struct patience patience = { 0 };

    while (STAILQ_EMPTY(&callbacks->due)) {
        if (callbacks->pending > 0 && context->progress.waiters == 0) {
            profile_wait_begin(context);
            wait_step(context, &patience);
            profile_wait_end(context);
            continue;
        }
        /* A waiter may rely on this thread to sleep in epoll. */
        context_wake(context);
        condition_wait(context, &callbacks->wanted);
        patience = (struct patience){ 0 };
    }
    struct callback *due = STAILQ_FIRST(&callbacks->due);

    STAILQ_REMOVE_HEAD(&callbacks->due, others);
    context_wake(context);
    return due;
}

void progress_wait_until(struct context *context, bool (*is_over)(void *argument), void *argument)
{
    struct patience patience = { 0 };

    context->progress.waiters++;
    profile_wait_begin(context);
    while (!is_over(argument)) {
        /* Other requests may keep this thread from ever sleeping, and so from hearing the agent. */
        progress_test(context, NULL);
        if (!is_over(argument))
            wait_step(context, &patience);
    }
    profile_wait_end(context);
    context->progress.waiters--;
    progress_hand_over(context);
}

void progress_test(struct context *context, const struct gcoll_request *request)
{
    for (int i = 0; i < TEST_POLLS && (!request || request->running); i++)
        if (!progress_once(context))
            break;
    if ((request && !request->running) || clock_ms() - context->progress.audited_ms < TEST_AUDIT_MS)
        return;
    context->progress.audited_ms = clock_ms();
    if (agent_client_check(context))
        progress_poll_watchers(context);
    audit_run(context);
    progress_settle(context);
}

static bool requests_are_unattended(const struct context *context)
{
    return context->progress.waiters == 0 && !LIST_EMPTY(&context->running);
}

/* Most requests are awaited at once. So for a while the thread looks by the clock, and their starts
 * need not signal it. Whoever holds the lock advances them anyway. */
static void thread_hold_back(struct context *context)
{
    int looks = 0;

    do {
        context_unlock(context);
        do
            nanosleep(&(struct timespec){ .tv_nsec = THREAD_DELAY_NS }, NULL);
        while (atomic_load_explicit(&context->held, memory_order_relaxed));
        context_lock(context);
    } while (++looks < THREAD_LOOKS && !requests_are_unattended(context));
}

static void *thread_run(void *argument)
{
    struct context *context = argument;
    struct patience patience = { 0 };

    context_lock(context);
    for (;;) {
        if (!requests_are_unattended(context)) {
            context_wake(context);
            context->progress.thread_idle = true;
            condition_wait(context, &context->progress.unattended);
            context->progress.thread_idle = false;
            if (!context->table->progress_thread)
                thread_hold_back(context);
            patience = (struct patience){ 0 };
        } else {
            wait_step(context, &patience);
        }
    }
    return NULL;
}

int progress_thread_start(struct context *context)
{
    int cause =
        context->progress.has_thread ? 0 : thread_start("gcoll-progress", thread_run, context);

    context->progress.has_thread = cause == 0;
    return cause;
}
