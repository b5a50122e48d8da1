#include "tests/fuzz/stepped_loop.h"

#include <search.h>
#include <stdlib.h>
#include <sys/un.h>

static struct loop loop;
static int64_t now_ms;
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static socklen_t address_bytes = sizeof(address);

void fatal(const char *action)
{
    (void)action;
    abort();
}

static int64_t now(void)
{
    return now_ms;
}

struct loop *loop_reset(void)
{
    if (!loop.clock)
        loop_init(&loop);
    loop.clock = now;
    loop.stopped = false;
    now_ms = 1000;
    TAILQ_INIT(&loop.timers);
    return &loop;
}

void loop_drain(void)
{
    while (loop_dispatch(&loop, 0))
        continue;
}

void loop_skip(void)
{
    struct timer *timer = TAILQ_FIRST(&loop.timers);

    if (!timer)
        return;
    now_ms = timer->at_ms;
    timer_clear(timer);
    timer->due(timer);
}

int local_listen(void)
{
    struct sockaddr *name = (struct sockaddr *)&address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (fd < 0 || bind(fd, name, sizeof(sa_family_t)) < 0 || listen(fd, 1) < 0 ||
        getsockname(fd, name, &address_bytes) < 0)
        abort();
    return fd;
}

int local_connect(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (connect(fd, (struct sockaddr *)&address, address_bytes) < 0)
        abort();
    loop_drain();
    return fd;
}

static void key_keep(void *key)
{
    (void)key;
}

void search_tree_free(void *root)
{
    tdestroy(root, key_keep);
}

int socket_pair(int *other)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    *other = ends[1];
    return ends[0];
}
