#include "tests/fuzz/stepped_loop.h"

#include <sys/socket.h>

#include "util/clock.h"

static int64_t now_ms = 1;
#define clock_ms() now_ms

#include "util/loop.c" /* NOLINT(bugprone-suspicious-include): loop_run() never returns */

void loop_reset(void)
{
    if (!epoll_fd && loop_init() < 0)
        abort();
    while (!TAILQ_EMPTY(&timers))
        timer_clear(TAILQ_FIRST(&timers));
}

void loop_drain(void)
{
    for (struct epoll_event event; epoll_wait(epoll_fd, &event, 1, 0) == 1;) {
        struct watch *watch = event.data.ptr;

        watch->ready(watch, event.events);
    }
}

void loop_skip(void)
{
    struct timer *timer = TAILQ_FIRST(&timers);

    if (!timer)
        return;
    now_ms = timer->at_ms;
    timer_clear(timer);
    timer->due(timer);
}

int socket_pair(int *other)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    *other = ends[1];
    return ends[0];
}
