/* The monitor's thread: an epoll loop with one timer. */
#include "nccl_net/monitor.h"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "nccl_net/rails.h"
#include "util/clock.h"
#include "util/thread.h"

enum {
    TICK_NS = 100000000,
    EXIT_TICK_MS = 2,
};

pthread_mutex_t net_lock = PTHREAD_MUTEX_INITIALIZER;

static int epoll_fd = -1;
static struct net_watch timer = { .fd = -1 };
static LIST_HEAD(, net_ticker) tickers;
/* Atomic, because exit() may be called where the lock is held. A forked child has no thread. */
static _Atomic pid_t owner;
static atomic_uint ticks;
static atomic_bool exit_is_delayed;

static void timer_arm(long ns)
{
    timerfd_settime(timer.fd, 0, &(struct itimerspec){ .it_value.tv_nsec = ns }, NULL);
}

void net_ticker_start(struct net_ticker *ticker)
{
    if (ticker->running)
        return;
    if (LIST_EMPTY(&tickers))
        timer_arm(TICK_NS);
    LIST_INSERT_HEAD(&tickers, ticker, others);
    ticker->running = true;
}

void net_ticker_stop(struct net_ticker *ticker)
{
    if (ticker->running)
        LIST_REMOVE(ticker, others);
    ticker->running = false;
}

static void tickers_run(struct net_watch *watch, uint32_t events)
{
    struct net_ticker *ticker, *next;
    bool delayed = false;

    (void)watch, (void)events;
    for (ticker = LIST_FIRST(&tickers); ticker; ticker = next) {
        next = LIST_NEXT(ticker, others);
        ticker->tick(ticker);
    }
    LIST_FOREACH (ticker, &tickers, others)
        delayed |= ticker->delays_exit;
    exit_is_delayed = delayed;
    ticks++;
    timer_arm(LIST_EMPTY(&tickers) ? 0 : TICK_NS);
}

bool net_watch_for(struct net_watch *watch, uint32_t events)
{
    struct epoll_event event = { events, { .ptr = watch } };
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events != watch->events && epoll_ctl(epoll_fd, change, watch->fd, &event) < 0)
        return false;
    watch->events = events;
    return true;
}

bool net_monitor_dispatch(void)
{
    struct epoll_event event;

    if (epoll_wait(epoll_fd, &event, 1, 0) != 1)
        return false;
    struct net_watch *watch = event.data.ptr;

    watch->ready(watch, event.events);
    return true;
}

/* An event is fetched only under the lock, so that any thread may free a watch. */
static void *monitor_run(void *unused)
{
    while (poll(&(struct pollfd){ epoll_fd, POLLIN, 0 }, 1, -1) >= 0 || errno == EINTR ||
           errno == ENOMEM) {
        pthread_mutex_lock(&net_lock);
        net_monitor_dispatch();
        pthread_mutex_unlock(&net_lock);
    }
    return unused;
}

bool net_monitor_start(void)
{
    if (owner)
        return true;
    timer.ready = tickers_run;
    if ((epoll_fd < 0 && (epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0) ||
        (timer.fd < 0 && (timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0) ||
        !net_watch_for(&timer, EPOLLIN) || (errno = thread_start("gcoll-net", monitor_run, NULL)))
        return false;
    owner = getpid();
    return true;
}

/* A send is done before it has arrived, and only this process can repeat it on another rail. */
__attribute__((destructor)) static void exit_delay(void)
{
    if (owner != getpid())
        return;
    int64_t deadline_ms = clock_ms() + net_peer_timeout_ms();

    /* The first tick may have begun before the last send. */
    for (unsigned first = ticks;
         (ticks - first < 2 || exit_is_delayed) && clock_ms() < deadline_ms;) {
        timer_arm(1);
        poll(NULL, 0, EXIT_TICK_MS);
    }
}
