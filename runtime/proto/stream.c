/* Streams: the pool of backlogs, writing and reading, and the monitor's checks.
 *
 * A backlog is a list of blocks. Whoever holds its lock may write to the socket and advance
 * `start`; only the writer takes and frees blocks. The writer may be killed at any instruction, so
 * `end` is stored after the bytes, and a block says itself which bytes it holds. */
#include "proto/stream.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    BLOCK_ROOM = sizeof(((struct stream_block *)0)->bytes),
    SEND_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL,
    /* Asking the kernel what is acknowledged costs about as much as copying this. */
    RELEASE_BYTES = 32 << 10,
    /* TCP's first retransmission, after 200 ms, has had as long again to be answered. */
    STALL_MS = 400,
    STALL_ROUND_TRIPS = 4,
    MIN_LOAN_BYTES = 16 << 10,
    /* The acknowledgement of a last segment, which may be this large, can be delayed. */
    TAIL_BYTES = 64 << 10,
    SENT_READINGS = 4,
};

_Static_assert(sizeof(struct stream_backlog) == 64 &&
                   sizeof(struct stream_block) == STREAM_BLOCK_BYTES,
               "the pool's format changed");

/* Maps at least the first `bytes`, which may move the pool. */
static bool pool_reach(struct stream_pool *pool, size_t bytes)
{
    if (bytes <= pool->mapped)
        return true;
    size_t mapped = MIN(2 * roundup(bytes, STREAM_POOL_FIRST_BYTES), pool->limit);
    char *base =
        bytes <= mapped ? mremap(pool->base, pool->mapped, mapped, MREMAP_MAYMOVE) : MAP_FAILED;

    if (base != MAP_FAILED) {
        pool->base = base;
        pool->mapped = mapped;
    }
    return base != MAP_FAILED;
}

static struct stream_block *block_at(const struct stream_pool *pool, uint32_t offset)
{
    return (struct stream_block *)(pool->base + offset);
}

static struct stream_backlog *backlog_at(const struct stream_pool *pool, uint32_t offset)
{
    return (struct stream_backlog *)(pool->base + offset);
}

static bool backlog_lock(struct stream_backlog *backlog)
{
    return !atomic_exchange_explicit(&backlog->locked, 1, memory_order_acquire);
}

static void backlog_unlock(struct stream_backlog *backlog)
{
    atomic_store_explicit(&backlog->locked, 0, memory_order_release);
}

/* Advances `start` over what the peer's kernel has acknowledged. */
static void backlog_trim(struct stream_backlog *backlog, struct stream_socket socket)
{
    int unacknowledged;

    if (backlog->serial == socket.serial && backlog->start < backlog->sent &&
        ioctl(socket.fd, SIOCOUTQ, &unacknowledged) == 0 &&
        (uint64_t)unacknowledged < backlog->sent - backlog->start)
        atomic_store_explicit(&backlog->start, backlog->sent - unacknowledged,
                              memory_order_release);
}

/* Sends what the socket lacks of the locked backlog. Returns 0 or an errno, and may move the pool.
 */
static int backlog_flush(struct stream_pool *pool, uint32_t offset, struct stream_socket socket)
{
    struct stream_backlog *backlog = backlog_at(pool, offset);

    if (backlog->serial > socket.serial)
        return EPIPE;
    if (backlog->serial < socket.serial) {
        uint64_t position = backlog->start;

        /* A fresh socket takes this little whole or not at all. */
        if (send(socket.fd, &position, sizeof(position), SEND_FLAGS) < 0)
            return errno;
        backlog->serial = socket.serial;
        backlog->sent = position;
    }
    for (uint32_t at = backlog->first_block, visits = 0; backlog->sent < backlog->end;) {
        if (!at || at % STREAM_BLOCK_BYTES || ++visits > pool->limit / STREAM_BLOCK_BYTES ||
            !pool_reach(pool, (size_t)at + STREAM_BLOCK_BYTES))
            return EPROTO;
        const struct stream_block *block = block_at(pool, at);

        backlog = backlog_at(pool, offset);
        for (uint64_t done; backlog->sent < backlog->end &&
                            (done = backlog->sent - block->position) < BLOCK_ROOM;) {
            ssize_t bytes = send(socket.fd, block->bytes + done,
                                 MIN(BLOCK_ROOM - done, backlog->end - backlog->sent), SEND_FLAGS);

            if (bytes < 0)
                return errno;
            backlog->sent += bytes;
        }
        at = block->next;
    }
    return 0;
}

/* Trims the stream's locked backlog, and frees the blocks that hold nothing of it. */
static void blocks_release(struct stream *stream)
{
    struct stream_pool *pool = stream->pool;
    struct stream_backlog *backlog = backlog_at(pool, stream->backlog);

    backlog_trim(backlog, stream->socket);
    stream->released_at = backlog->sent;
    for (uint32_t at; (at = backlog->first_block);) {
        struct stream_block *block = block_at(pool, at);

        if (backlog->start < MIN(block->position + BLOCK_ROOM, backlog->end))
            return;
        atomic_store_explicit(&backlog->first_block, block->next, memory_order_release);
        atomic_store_explicit(&block->next, pool->free_block, memory_order_release);
        pool->free_block = at;
        pool->free_count++;
    }
    stream->last_block = 0;
}

/* Tries to have `wanted` blocks at hand, and returns how many there are. A stream frees its blocks
 * only as it writes, so the others' are swept up before the pool grows much. */
static size_t pool_reserve(struct stream_pool *pool, size_t wanted)
{
    struct stream *stream;

    if (pool->free_count < wanted && pool->touched + wanted > pool->sweep_at) {
        LIST_FOREACH (stream, &pool->streams, others) {
            if (stream->last_block && backlog_lock(backlog_at(pool, stream->backlog))) {
                blocks_release(stream);
                backlog_unlock(backlog_at(pool, stream->backlog));
            }
        }
        if (pool->free_count < wanted + pool->touched / 4) {
            size_t blocks = (pool->touched + wanted) * 3 / 2;

            pool_reach(pool, MIN(blocks * STREAM_BLOCK_BYTES, pool->limit));
            pool->sweep_at = MIN(blocks, pool->mapped / STREAM_BLOCK_BYTES);
        }
    }
    return pool->free_count + pool->mapped / STREAM_BLOCK_BYTES - pool->touched;
}

void stream_pool_shrink(struct stream_pool *pool)
{
    struct stream *stream;

    LIST_FOREACH (stream, &pool->streams, others)
        blocks_release(stream);
    /* The first block holds the backlogs themselves. */
    if (pool->free_count == 0 || pool->free_count + 1 != pool->touched)
        return;
    madvise(pool->base + STREAM_BLOCK_BYTES, pool->mapped - STREAM_BLOCK_BYTES, MADV_DONTNEED);
    pool->touched = 1;
    pool->sweep_at = pool->free_count = pool->free_block = 0;
}

static uint32_t block_take(struct stream_pool *pool)
{
    uint32_t at = pool->free_block;

    if (!at)
        return pool->touched++ * STREAM_BLOCK_BYTES;
    pool->free_block = block_at(pool, at)->next;
    pool->free_count--;
    return at;
}

/* The room in the last block, behind the byte before `position`. */
static size_t room_at(const struct stream *stream, uint64_t position)
{
    return stream->last_block
               ? block_at(stream->pool, stream->last_block)->position + BLOCK_ROOM - position
               : 0;
}

static void block_add(struct stream *stream, uint64_t position)
{
    struct stream_pool *pool = stream->pool;
    uint32_t at = block_take(pool);

    block_at(pool, at)->position = position;
    atomic_store_explicit(&block_at(pool, at)->next, 0, memory_order_relaxed);
    atomic_store_explicit(stream->last_block ? &block_at(pool, stream->last_block)->next
                                             : &backlog_at(pool, stream->backlog)->first_block,
                          at, memory_order_release);
    stream->last_block = at;
}

/* Appends what has just been sent of `parts`, unless it is acknowledged already. */
static void backlog_append(struct stream *stream, const struct iovec *parts)
{
    struct stream_backlog *backlog = backlog_at(stream->pool, stream->backlog);
    uint64_t part_position = backlog->end;

    if (backlog->sent - stream->released_at >= RELEASE_BYTES)
        blocks_release(stream);
    for (uint64_t position = MAX(backlog->start, part_position); position < backlog->sent;) {
        while (position >= part_position + parts->iov_len)
            part_position += parts++->iov_len;
        if (room_at(stream, position) == 0)
            block_add(stream, position);
        struct stream_block *block = block_at(stream->pool, stream->last_block);
        size_t left = MIN(part_position + parts->iov_len, backlog->sent) - position;
        size_t bytes = MIN(left, room_at(stream, position));

        const char *data = (const char *)parts->iov_base + (position - part_position);

        if (!stream->loan || parts->iov_len < MIN_LOAN_BYTES)
            memcpy(block->bytes + (position - block->position), data, bytes);
        else if (stream->loan->bytes == 0)
            *stream->loan = (struct stream_loan){ position, data, bytes };
        else
            stream->loan->bytes += bytes;
        position += bytes;
    }
    atomic_store_explicit(&backlog->end, backlog->sent, memory_order_release);
}

bool stream_loan_end(struct stream *stream, const struct stream_loan *loan, bool insists)
{
    struct stream_backlog *backlog = backlog_at(stream->pool, stream->backlog);
    uint64_t end = loan->position + loan->bytes;

    if (backlog->start < end)
        backlog_trim(backlog, stream->socket);
    if (backlog->start < end && backlog->end - backlog->start > TAIL_BYTES && !insists)
        return false;
    uint64_t position = MAX(backlog->start, loan->position);

    for (uint32_t at = backlog->first_block; position < end;
         at = block_at(stream->pool, at)->next) {
        struct stream_block *block = block_at(stream->pool, at);
        uint64_t stop = MIN(block->position + BLOCK_ROOM, end);

        if (position < stop) {
            memcpy(block->bytes + (position - block->position),
                   loan->data + (position - loan->position), stop - position);
            position = stop;
        }
    }
    return true;
}

bool stream_adopt(struct stream *stream, struct stream_pool *pool, struct stream_socket socket)
{
    if (!stream->pool) {
        if (pool->next_backlog % STREAM_BLOCK_BYTES == 0) {
            if (pool_reserve(pool, 1) < 1)
                return false;
            /* Its first place stays empty, because the offset 0 means none. */
            pool->next_backlog = block_take(pool) + sizeof(struct stream_backlog);
        }
        stream->pool = pool;
        stream->backlog = pool->next_backlog;
        pool->next_backlog += sizeof(struct stream_backlog);
        memset(backlog_at(pool, stream->backlog), 0, sizeof(struct stream_backlog));
        LIST_INSERT_HEAD(&pool->streams, stream, others);
    }
    stream->socket = socket;
    stream->position_bytes = 0;
    return true;
}

/* Returns -1 with errno. */
static ssize_t fail_with(int cause)
{
    errno = cause == EINTR || cause == ENOMEM || cause == ENOBUFS ? EAGAIN : cause;
    return -1;
}

ssize_t stream_write(struct stream *stream, struct iovec *parts, int count)
{
    size_t total = 0;

    for (int i = 0; i < count; i++)
        total += parts[i].iov_len;
    size_t room = pool_reserve(stream->pool, total / BLOCK_ROOM + 1) * BLOCK_ROOM;
    struct iovec first = { parts->iov_base, MIN(parts->iov_len, room) };
    struct stream_backlog *backlog = backlog_at(stream->pool, stream->backlog);
    ssize_t bytes = -1;

    if (room == 0 || !backlog_lock(backlog)) {
        sched_yield();
        return fail_with(EAGAIN);
    }
    int cause = backlog_flush(stream->pool, stream->backlog, stream->socket);

    if (!cause) {
        bytes =
            count == 1 || room < total
                ? send(stream->socket.fd, first.iov_base, first.iov_len, SEND_FLAGS)
                : sendmsg(stream->socket.fd,
                          &(struct msghdr){ .msg_iov = parts, .msg_iovlen = count }, SEND_FLAGS);
        cause = bytes < 0 ? errno : 0;
    }
    if (bytes > 0) {
        backlog->sent += bytes;
        backlog_append(stream, parts);
    }
    backlog_unlock(backlog);
    return cause ? fail_with(cause) : bytes;
}

/* Reads the socket's position, and then the bytes that an earlier socket has brought. Returns as
 * recv() does, and 1 once the next byte is a new one. */
static ssize_t duplicates_skip(struct stream *stream)
{
    char duplicates[4096];
    ssize_t bytes;

    for (; stream->position_bytes < sizeof(stream->incoming); stream->position_bytes += bytes)
        if ((bytes = recv(stream->socket.fd, (char *)&stream->incoming + stream->position_bytes,
                          sizeof(stream->incoming) - stream->position_bytes, MSG_DONTWAIT)) <= 0)
            return bytes;
    for (; stream->incoming < stream->received; stream->incoming += bytes)
        if ((bytes = recv(stream->socket.fd, duplicates,
                          MIN(sizeof(duplicates), stream->received - stream->incoming),
                          MSG_DONTWAIT)) <= 0)
            return bytes;
    errno = EPROTO;
    return stream->incoming == stream->received ? 1 : -1;
}

ssize_t stream_read(struct stream *stream, void *buffer, size_t room)
{
    bool is_new =
        stream->position_bytes == sizeof(stream->incoming) && stream->incoming == stream->received;
    ssize_t bytes = is_new ? 1 : duplicates_skip(stream);

    if (bytes > 0 && (bytes = recv(stream->socket.fd, buffer, room, MSG_DONTWAIT)) > 0)
        stream->incoming = stream->received += bytes;
    return bytes < 0 ? fail_with(errno) : bytes;
}

/* NULL until the writer has named its backlog. */
static struct stream_backlog *backlog_of(struct stream_monitor *monitor)
{
    bool known = monitor->backlog && monitor->backlog % sizeof(struct stream_backlog) == 0 &&
                 pool_reach(monitor->pool, monitor->backlog + sizeof(struct stream_backlog));

    return known ? backlog_at(monitor->pool, monitor->backlog) : NULL;
}

bool stream_has_backlog(struct stream_monitor *monitor)
{
    const struct stream_backlog *backlog = backlog_of(monitor);

    return backlog && (backlog->locked || backlog->start < backlog->end);
}

static struct tcp_info socket_info(int fd)
{
    struct tcp_info info = { 0 };

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
    return info;
}

enum stream_health stream_check(struct stream_monitor *monitor, int64_t now_ms)
{
    struct stream_backlog *backlog = backlog_of(monitor);

    if (stream_has_backlog(monitor)) {
        if (!backlog_lock(backlog))
            return STREAM_MOVING;
        backlog_trim(backlog, monitor->socket);
        backlog_unlock(backlog);
    }
    if (!stream_has_backlog(monitor)) {
        monitor->moved_ms = 0;
        return STREAM_IDLE;
    }
    bool moved = backlog->start != monitor->start;

    monitor->start = backlog->start;
    if (moved || !monitor->moved_ms)
        monitor->moved_ms = now_ms;
    if (now_ms - monitor->moved_ms < STALL_MS)
        return moved ? STREAM_MOVING : STREAM_PENDING;
    struct tcp_info info = socket_info(monitor->socket.fd);

    /* A peer that only does not read answers the probes of its closed window, though at most two a
     * second. */
    return (info.tcpi_retransmits > 0 || info.tcpi_probes > 2) &&
                   now_ms - monitor->moved_ms >= STALL_ROUND_TRIPS * (int64_t)info.tcpi_rtt / 1000
               ? STREAM_STALLED
               : STREAM_BLOCKED;
}

int stream_retransmit(struct stream_monitor *monitor)
{
    if (!stream_has_backlog(monitor))
        return 0;
    if (!backlog_lock(backlog_of(monitor)))
        return EBUSY;
    int cause = backlog_flush(monitor->pool, monitor->backlog, monitor->socket);

    backlog_unlock(backlog_of(monitor));
    return cause;
}

bool stream_recover(struct stream_monitor *monitor)
{
    struct stream_backlog *backlog = backlog_of(monitor);

    if (!backlog || !backlog->locked)
        return false;
    backlog->serial = 0;
    backlog_unlock(backlog);
    return true;
}

void stream_socket_retire(int fd)
{
    /* The last close then resets it, so that the kernel does not go on sending on a dead rail. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
    shutdown(fd, SHUT_RDWR);
}

uint64_t stream_socket_sent(int fd, uint32_t *retransmissions)
{
    struct tcp_info info = socket_info(fd);
    int unacknowledged = 0, readings = 0;
    uint64_t acknowledged;

    /* What is acknowledged between the two calls would be counted by neither. */
    do {
        acknowledged = info.tcpi_bytes_acked;
        ioctl(fd, SIOCOUTQ, &unacknowledged);
        info = socket_info(fd);
    } while (info.tcpi_bytes_acked != acknowledged && ++readings < SENT_READINGS);
    *retransmissions = info.tcpi_total_retrans;
    return acknowledged + unacknowledged;
}

uint64_t stream_socket_traffic(int fd)
{
    struct tcp_info info = socket_info(fd);

    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}
