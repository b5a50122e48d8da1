/* A listening socket and its pending connections: those that it has accepted and that have yet to
 * authenticate. Anybody may connect, so their number is limited, and the oldest is evicted to make
 * room for a new one. The owner reads the connections and decides when one has authenticated. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* A member of the owner's record of a connection. */
struct pending {
    TAILQ_ENTRY(pending) others;
};

struct listener {
    int limit;
    void (*evict)(struct pending *oldest); /* must call listener_remove() */
    int fd, count;
    TAILQ_HEAD(, pending) pending; /* oldest first */
};

static inline bool descriptors_ran_out(int cause)
{
    return cause == EMFILE || cause == ENFILE;
}

static inline void listener_init(struct listener *listener, int fd)
{
    listener->fd = fd;
    TAILQ_INIT(&listener->pending);
}

/* Returns a non-blocking socket, for which the caller then calls listener_add(); or -1 with errno.
 * If descriptors have run out, an eviction has freed one for the next call. */
static inline int listener_accept(struct listener *listener)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK), cause = errno;

    if (listener->count > 0 &&
        (fd < 0 ? descriptors_ran_out(cause) : listener->count >= listener->limit))
        listener->evict(TAILQ_FIRST(&listener->pending));
    errno = cause;
    return fd;
}

static inline void listener_add(struct listener *listener, struct pending *pending)
{
    TAILQ_INSERT_TAIL(&listener->pending, pending, others);
    listener->count++;
}

/* The connection has authenticated, or is about to be closed. */
static inline void listener_remove(struct listener *listener, struct pending *pending)
{
    TAILQ_REMOVE(&listener->pending, pending, others);
    listener->count--;
}
