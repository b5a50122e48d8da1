/* The event loop, built on epoll and a sorted list of timers. */
#include "util/loop.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/clock.h"

static int epoll_fd;
static TAILQ_HEAD(timer_list, timer) timers = TAILQ_HEAD_INITIALIZER(timers); /* soonest first */

int loop_init(void)
{
    return epoll_fd = epoll_create1(EPOLL_CLOEXEC);
}

void watch_for(struct watch *watch, uint32_t events)
{
    struct epoll_event event = { events, { .ptr = watch } };
    int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events != watch->events && epoll_ctl(epoll_fd, change, watch->fd, &event) < 0)
        exit(EXIT_FAILURE);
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
        TAILQ_REMOVE(&timers, timer, others);
    timer->at_ms = 0;
}

void timer_set(struct timer *timer, int64_t after_ms)
{
    timer_clear(timer);
    timer->at_ms = clock_ms() + after_ms;
    struct timer *before = TAILQ_LAST(&timers, timer_list);

    while (before && before->at_ms > timer->at_ms)
        before = TAILQ_PREV(before, timer_list, others);
    if (before)
        TAILQ_INSERT_AFTER(&timers, before, timer, others);
    else
        TAILQ_INSERT_HEAD(&timers, timer, others);
}

void loop_run(void)
{
    /* Events go before timers, so that an agent that runs late does not time its peers out. The
     * limit keeps events from starving the timers. */
    enum {
        MAX_EVENTS_BEFORE_TIMER = 1024
    };

    for (int events_run = 0;;) {
        struct timer *timer = TAILQ_FIRST(&timers);
        int timeout_ms = timer ? clock_ms_until(timer->at_ms) : -1;
        struct epoll_event event;

        if ((timeout_ms != 0 || ++events_run < MAX_EVENTS_BEFORE_TIMER) &&
            epoll_wait(epoll_fd, &event, 1, timeout_ms) == 1) {
            struct watch *watch = event.data.ptr;

            watch->ready(watch, event.events);
        } else if (timer && timer->at_ms <= clock_ms()) {
            events_run = 0;
            timer_clear(timer);
            timer->due(timer);
        }
    }
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    if (!memory)
        exit(EXIT_FAILURE);
    return memory;
}
