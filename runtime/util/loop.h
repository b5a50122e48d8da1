/* The agent's single-threaded event loop: callbacks for descriptors (watches) and for timers.
 * Events are dispatched one at a time, so a callback may free anything, even its own watch or
 * timer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct watch {
    int fd;
    uint32_t events; /* 0 while it is not in the loop */
    void (*ready)(struct watch *watch, uint32_t events);
};

struct timer {
    void (*due)(struct timer *timer);
    int64_t at_ms; /* 0 while it is not set */
    TAILQ_ENTRY(timer) others;
};

int loop_init(void);
_Noreturn void loop_run(void);

/* Sets the epoll events to wait for; 0 takes the watch out of the loop. */
void watch_for(struct watch *watch, uint32_t events);

/* Accepts a watch that is closed already. */
void watch_close(struct watch *watch);

void timer_set(struct timer *timer, int64_t after_ms);
void timer_clear(struct timer *timer);

/* Returns zeroed memory, or exits: the agent cannot go on without memory, and its ranks notice that
 * it has gone. */
void *allocate(size_t bytes) __attribute__((returns_nonnull, malloc));
