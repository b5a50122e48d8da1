/* The event loop, built on epoll and a sorted list of timers. */
#include "util/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/clock.h"

enum {
    MAX_EVENTS_BEFORE_TIMER = 1024,
    ACCEPT_PAUSE_MS = 50,
};

void loop_init(struct loop *loop)
{
    *loop = (struct loop){ epoll_create1(EPOLL_CLOEXEC), .clock = clock_ms };
    TAILQ_INIT(&loop->timers);
    if (loop->epoll_fd < 0)
        fatal("create its event loop");
}

void watch_for(struct watch *watch, uint32_t events)
{
    struct epoll_event event = { events, { .ptr = watch } };
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events != watch->events && epoll_ctl(watch->loop->epoll_fd, change, watch->fd, &event) < 0)
        fatal("watch a descriptor");
    watch->events = events;
}

void watch_close(struct watch *watch)
{
    if (watch->fd < 0)
        return;
    watch_for(watch, 0);
    close(watch->fd);
    watch->fd = -1;
}

void timer_clear(struct timer *timer)
{
    if (timer->at_ms)
        TAILQ_REMOVE(&timer->loop->timers, timer, others);
    timer->at_ms = 0;
}

void timer_set(struct timer *timer, int64_t after_ms)
{
    struct timer_list *timers = &timer->loop->timers;

    timer_clear(timer);
    timer->at_ms = timer->loop->clock() + after_ms;
    struct timer *before = TAILQ_LAST(timers, timer_list);

    while (before && before->at_ms > timer->at_ms)
        before = TAILQ_PREV(before, timer_list, others);
    if (before)
        TAILQ_INSERT_AFTER(timers, before, timer, others);
    else
        TAILQ_INSERT_HEAD(timers, timer, others);
}

bool loop_dispatch(struct loop *loop, int timeout_ms)
{
    struct epoll_event event;

    if (epoll_wait(loop->epoll_fd, &event, 1, timeout_ms) != 1)
        return false;
    struct watch *watch = event.data.ptr;

    watch->revents = event.events;
    watch->ready(watch);
    return true;
}

/* Events go before timers, so that an agent that runs late does not time its peers out. The limit
 * keeps events from starving the timers. */
void loop_run(struct loop *loop)
{
    for (int events_run = 0; !loop->stopped;) {
        struct timer *timer = TAILQ_FIRST(&loop->timers);
        int timeout_ms = timer ? clock_ms_until(timer->at_ms) : -1;

        if ((timeout_ms != 0 || ++events_run < MAX_EVENTS_BEFORE_TIMER) &&
            loop_dispatch(loop, timeout_ms))
            continue;
        if (timer && timer->at_ms <= loop->clock()) {
            events_run = 0;
            timer_clear(timer);
            timer->due(timer);
        }
    }
}

static void acceptor_resume(struct timer *timer)
{
    watch_for(&container_of(timer, struct acceptor, pause)->watch, EPOLLIN);
}

static void acceptor_ready(struct watch *watch)
{
    struct acceptor *acceptor = container_of(watch, struct acceptor, watch);
    bool can_evict = acceptor->listener.count > 0;
    int fd = listener_accept(&acceptor->listener);

    if (fd >= 0) {
        acceptor->accepted(acceptor, fd);
    } else if (descriptors_ran_out(errno) && !can_evict) {
        if (acceptor->exhausted)
            acceptor->exhausted(acceptor);
        watch_for(watch, 0);
        timer_set(&acceptor->pause, ACCEPT_PAUSE_MS);
    }
}

void acceptor_start(struct acceptor *acceptor, struct loop *loop, int fd)
{
    listener_init(&acceptor->listener, fd);
    acceptor->watch = (struct watch){ loop, fd, .ready = acceptor_ready };
    acceptor->pause = (struct timer){ loop, .due = acceptor_resume };
    watch_for(&acceptor->watch, EPOLLIN);
}

void *allocated(void *memory)
{
    if (!memory)
        fatal("allocate memory");
    return memory;
}

void *allocate(size_t bytes)
{
    return allocated(calloc(1, bytes ? bytes : 1));
}
