/* A stream carries bytes in both directions, exactly once and in order, over a succession of TCP
 * sockets, which may take different rails. The TCP transport and NCCL's network plugin send all
 * their data through streams.
 *
 * The writer keeps a copy of what the peer's kernel has not yet acknowledged, its *backlog*. Each
 * direction of a socket begins with its position in the stream, and then repeats the backlog. The
 * reader skips what it has already. No acknowledgements of gcoll's own are needed, because Linux
 * lets a reader have all that its kernel has acknowledged, even after a reset.
 *
 * A writer may compute for hours, or exit, after its last write. So a *monitor*, in another thread
 * or process, holds a copy of the socket and maps the writer's pool. The monitor notices a stalled
 * socket, replaces it, and retransmits the backlog. It must keep two rules:
 *
 * - It calls stream_socket_retire() on a socket before it hands the reader the next one.
 * - It hands the reader every socket that the peer may have written to, also a dead one. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
    STREAM_BLOCK_BYTES = 16 << 10,
    STREAM_POOL_FIRST_BYTES = 256 << 10,
    STREAM_POOL_MAX_BYTES = 1 << 30,
};

/* The memory of a writer's backlogs. `base` maps the first STREAM_POOL_FIRST_BYTES of `limit`
 * bytes, and the mapping grows by mremap(). Places in it are offsets, of which 0 means none. */
struct stream_pool {
    char *base;
    size_t mapped, limit;

    /* The writer's. */
    uint32_t touched, sweep_at, free_count; /* in blocks */
    uint32_t free_block, next_backlog;
    LIST_HEAD(, stream) streams;
};

/* What writer and monitor share of a stream. Positions count the stream's bytes. */
struct stream_backlog {
    _Alignas(64) _Atomic uint32_t locked; /* nobody ever waits for it */
    _Atomic uint32_t first_block;
    uint64_t serial; /* of the socket that has been given the bytes up to `sent` */
    uint64_t sent;
    _Atomic uint64_t start, end;
};

struct stream_block {
    _Alignas(64) uint64_t position; /* of its first byte */
    _Atomic uint32_t next;
    _Alignas(64) char bytes[STREAM_BLOCK_BYTES - 64];
};

/* The monitor numbers the sockets of a stream in ascending order, from 1. */
struct stream_socket {
    int fd;
    uint64_t serial;
};

/* Bytes of the backlog that are still in the writer's own buffer. */
struct stream_loan {
    uint64_t position;
    const char *data;
    size_t bytes;
};

/* The end that reads and writes. */
struct stream {
    struct stream_socket socket;
    struct stream_pool *pool;
    uint32_t backlog, last_block;
    uint64_t released_at; /* the position at which blocks were last freed */
    LIST_ENTRY(stream) others;
    struct stream_loan *loan; /* see stream_loan_end() */

    uint64_t received;
    uint64_t incoming;     /* the position of the socket's next byte */
    size_t position_bytes; /* how much of `incoming` has come */
};

static inline struct stream_pool stream_pool_of(void *base, size_t limit)
{
    return (struct stream_pool){ base, STREAM_POOL_FIRST_BYTES, .limit = limit };
}

/* Gives a zeroed stream its first socket, or any stream its next. The one before must have been
 * read to its end, and is the caller's to close. False without memory. */
bool stream_adopt(struct stream *stream, struct stream_pool *pool, struct stream_socket socket);

/* As sendmsg() and recv(), without blocking. After EAGAIN the socket is worth waiting for. After
 * the end of input or any other error it is spent, and the stream goes on with the next. Only
 * EPROTO is final: bytes have been lost, as behind a proxy that acknowledges them itself. */
ssize_t stream_write(struct stream *stream, struct iovec *parts, int count);
ssize_t stream_read(struct stream *stream, void *buffer, size_t room);

/* A writer that can keep its monitor out may save the copy into the backlog. It points `loan` at a
 * zeroed one for a write with at most one long part, which the stream then only borrows. All loans
 * must have ended before anybody writes to another socket.
 *
 * This ends a loan by copying what is unacknowledged, if that is little or the caller `insists`. */
bool stream_loan_end(struct stream *stream, const struct stream_loan *loan, bool insists);

/* Gives the pages of a private pool back to the kernel, if all its backlogs are empty and the pool
 * has few streams. The caller must keep both writer and monitor out. */
void stream_pool_shrink(struct stream_pool *pool);

/* The rest is for the monitor, which has a stream_pool of its own for the writer's memory. */

struct stream_monitor {
    struct stream_socket socket;
    struct stream_pool *pool;
    uint32_t backlog; /* the writer's; 0 until it is known */
    uint64_t start;   /* as last seen */
    int64_t moved_ms; /* 0 while the backlog is empty */
};

enum stream_health {
    STREAM_IDLE,
    STREAM_MOVING,
    STREAM_PENDING, /* no progress for a moment */
    STREAM_BLOCKED, /* none for longer, but no sign of loss either: the peer may not be reading */
    STREAM_STALLED, /* what is sent is not acknowledged, so the socket should be replaced */
};

/* Call this several times a second while the socket is open. */
enum stream_health stream_check(struct stream_monitor *monitor, int64_t now_ms);

/* Writes to the socket what it lacks of the backlog. EAGAIN if the socket is full, EBUSY if the
 * writer is at work, and otherwise 0 or the socket's error. */
int stream_retransmit(struct stream_monitor *monitor);

/* Whether there may be bytes that the peer lacks, as of the last check, or the writer is at work.
 * Needs no socket. */
bool stream_has_backlog(struct stream_monitor *monitor);

/* Call this once the writer has gone. True if it died within a write, after which only a new socket
 * can take the backlog. */
bool stream_recover(struct stream_monitor *monitor);

/* Ends both directions, so that the kernel acknowledges nothing more, and the reader finds the end
 * after all that has come. */
void stream_socket_retire(int fd);

/* The bytes that have crossed the socket, in both directions. */
uint64_t stream_socket_traffic(int fd);

/* The bytes that have been written to the socket, and the packets that it has sent again. The end
 * of the stream counts as one byte. A busy socket's count may be a little behind. */
uint64_t stream_socket_sent(int fd, uint32_t *retransmissions);
