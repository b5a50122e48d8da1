/* The single-threaded event loop of gcoll-agent and gcoll-meet: callbacks for descriptors
 * (watches), for timers and for new connections (acceptors). Events are dispatched one at a time,
 * so a callback may free anything, even its own watch or timer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "util/listener.h"

struct loop {
    int epoll_fd;
    int64_t (*clock)(void);               /* in milliseconds */
    TAILQ_HEAD(timer_list, timer) timers; /* soonest first */
    bool stopped;                         /* set by a callback, to make loop_run() return */
};

struct watch {
    struct loop *loop;
    int fd;
    void (*ready)(struct watch *watch);
    uint32_t events;  /* 0 while it is not in the loop */
    uint32_t revents; /* those for which `ready` is called */
};

struct timer {
    struct loop *loop;
    void (*due)(struct timer *timer);
    int64_t at_ms; /* 0 while it is not set */
    TAILQ_ENTRY(timer) others;
};

/* A listener that the loop drives. */
struct acceptor {
    struct listener listener;
    void (*accepted)(struct acceptor *acceptor, int fd);
    /* Optional: no descriptor is left and no connection can be evicted, so accepting pauses. */
    void (*exhausted)(struct acceptor *acceptor);
    struct watch watch;
    struct timer pause;
};

void loop_init(struct loop *loop);
void loop_run(struct loop *loop);

/* Runs the callback of one descriptor. False if none became ready in time. */
bool loop_dispatch(struct loop *loop, int timeout_ms);

/* Sets the epoll events to wait for; 0 takes the watch out of the loop. */
void watch_for(struct watch *watch, uint32_t events);

/* Accepts a watch that is closed already. */
void watch_close(struct watch *watch);

void timer_set(struct timer *timer, int64_t after_ms);
void timer_clear(struct timer *timer);

/* Begins to accept on `fd`. The caller has set the callbacks and the listener's limit. */
void acceptor_start(struct acceptor *acceptor, struct loop *loop, int fd);

/* Ends the program because it "cannot `action`", for the reason in errno. Each program defines
 * this, since each has its own way to reach the user. */
_Noreturn void fatal(const char *action);

/* These programs cannot go on without memory. allocate() returns zeroed memory, and allocated()
 * passes on what another allocator returned; both call fatal() rather than return NULL. */
void *allocate(size_t bytes) __attribute__((returns_nonnull, malloc));
void *allocated(void *memory) __attribute__((returns_nonnull));
