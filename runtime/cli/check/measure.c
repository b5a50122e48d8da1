/* Measures the path between two ports. It uses TCP because a site's firewall may admit nothing
 * else. */
#include "cli/check/measure.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "launch/agent/overlay/route.h"
#include "util/clock.h"
#include "util/socket.h"

enum {
    /* A fresh connection is quicker than the kernel's second SYN, which takes a second. */
    DIAL_MS = 300,
    FIRST_DIALS = 4,
    LATER_DIALS = 12, /* the path is known to work by then */
    PACKETS = 500,
    PACKETS_AT_ONCE = 10,
    PACKET_BYTES = 16,
    TICK_MS = 2,
    TRICKLE_LIMIT_MS = 2000,
    FIRST_PACKET_MS = 700,
    STOP_CHECK_MS = 20,
    CHUNK_BYTES = 256 << 10
};

struct hello {
    uint64_t token;
    uint32_t serial, index;
};

struct stream {
    pthread_t thread;
    int fd;
    bool sends;
    atomic_bool stop;
};

static int socket_count(const struct pair *pair)
{
    return 1 + 2 * pair->streams;
}

static bool pair_is_open(const struct pair *pair)
{
    return pair->sockets[0] >= 0;
}

/* With a reset, so that what is still queued does not disturb the next measurement. */
static void socket_abort(int *fd)
{
    if (*fd < 0)
        return;
    setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    close(*fd);
    *fd = -1;
}

void pair_close(struct pair *pair)
{
    for (int i = 0; i < socket_count(pair); i++)
        socket_abort(&pair->sockets[i]);
}

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = { 0 };

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
    return info;
}

static bool all_is_acknowledged(int fd)
{
    int queued;

    return ioctl(fd, SIOCOUTQ, &queued) == 0 && queued == 0;
}

/* Once the partner's kernel has acknowledged the hello, the partner can accept and read it without
 * waiting. */
static int dial_once(const struct pair *pair, uint16_t tcp_port, struct hello hello)
{
    int fd = route_connect(pair->step, pair->partner, pair->rail, tcp_port, hello.index == 0);

    if (fd >= 0 && poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, DIAL_MS) > 0 &&
        send(fd, &hello, sizeof(hello), MSG_NOSIGNAL) == sizeof(hello)) {
        int64_t deadline_ms = clock_ms() + DIAL_MS;

        while (!all_is_acknowledged(fd) && clock_ms() < deadline_ms)
            poll(NULL, 0, 1);
        if (all_is_acknowledged(fd))
            return fd;
    }
    socket_abort(&fd);
    return -1;
}

void pair_dial(struct pair *pair, const struct station *stations)
{
    memset(pair->sockets, -1, sizeof(pair->sockets));
    for (int i = 0; pair->partner > pair->step->node && i < socket_count(pair); i++) {
        const struct station *station = &stations[pair->partner];

        for (int left = i ? LATER_DIALS : FIRST_DIALS; left > 0 && pair->sockets[i] < 0; left--)
            pair->sockets[i] = dial_once(pair, (uint16_t)station->tcp_port,
                                         (struct hello){ station->token, pair->serial, i });
        if (pair->sockets[i] < 0) {
            pair_close(pair);
            return;
        }
    }
}

void pair_accept(struct pair *pair, const struct station *own, int listener)
{
    struct hello hello;

    /* Bounded, in case a stranger keeps calling. */
    for (int left = SOMAXCONN; left > 0; left--) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0 && errno == EAGAIN)
            break;
        if (fd < 0 || recv(fd, &hello, sizeof(hello), 0) != sizeof(hello) ||
            hello.token != own->token || hello.serial != pair->serial ||
            hello.index >= (uint32_t)socket_count(pair)) {
            socket_abort(&fd);
            continue;
        }
        /* An earlier one was given up by the partner. */
        socket_abort(&pair->sockets[hello.index]);
        socket_tie(fd, route_tie(pair->step, pair->rail));
        pair->sockets[hello.index] = fd;
    }
    for (int i = 0; i < socket_count(pair); i++)
        if (pair->sockets[i] < 0)
            pair_close(pair);
}

/* MSG_TRUNC discards without a copy, so the buffer is never written. */
static ssize_t socket_drain(int fd)
{
    static char unused[CHUNK_BYTES];

    return recv(fd, unused, sizeof(unused), MSG_TRUNC);
}

void pair_trickle(const struct pair *pair)
{
    static const char packet[PACKET_BYTES];
    int64_t deadline_ms = clock_ms() + TRICKLE_LIMIT_MS;
    int fd = pair->sockets[0], sent = 0;

    if (!pair_is_open(pair))
        return;
    socket_option_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    while ((sent < PACKETS || !all_is_acknowledged(fd)) && clock_ms() < deadline_ms) {
        /* MSG_EOR keeps each a packet of its own. */
        for (int i = 0; i < PACKETS_AT_ONCE && sent < PACKETS; i++)
            sent += send(fd, packet, sizeof(packet), MSG_EOR | MSG_NOSIGNAL) > 0;
        if (socket_drain(fd) < 0 && errno != EAGAIN)
            return;
        poll(NULL, 0, TICK_MS);
    }
}

struct counts pair_count(const struct pair *pair)
{
    struct tcp_info info = info_of(pair->sockets[0]);

    return (struct counts){ .reached = pair_is_open(pair),
                            .round_trip_us = info.tcpi_min_rtt,
                            .sent = info.tcpi_data_segs_out,
                            .resent = info.tcpi_total_retrans,
                            .received = info.tcpi_data_segs_in };
}

static void *stream_run(void *argument)
{
    static char chunk[CHUNK_BYTES];
    struct stream *stream = argument;
    struct pollfd ready = { .fd = stream->fd, .events = stream->sends ? POLLOUT : POLLIN };

    while (!atomic_load_explicit(&stream->stop, memory_order_relaxed)) {
        ssize_t bytes = stream->sends ? send(stream->fd, chunk, sizeof(chunk), MSG_NOSIGNAL)
                                      : socket_drain(stream->fd);

        if (bytes == 0 || (bytes < 0 && errno != EAGAIN))
            break;
        if (bytes < 0)
            poll(&ready, 1, STOP_CHECK_MS);
    }
    return NULL;
}

static void streams_start(struct stream *streams, int count, const int *sockets, bool sends)
{
    for (int i = 0; i < count; i++) {
        streams[i] = (struct stream){ .fd = sockets[i], .sends = sends };
        if ((errno = pthread_create(&streams[i].thread, NULL, stream_run, &streams[i])))
            cli_fail(EXIT_FAILURE, "cannot start a thread: %s", strerror(errno));
    }
}

static void streams_end(struct stream *streams, int count, int *sockets)
{
    for (int i = 0; i < count; i++)
        atomic_store_explicit(&streams[i].stop, true, memory_order_relaxed);
    for (int i = 0; i < count; i++) {
        pthread_join(streams[i].thread, NULL);
        socket_abort(&sockets[i]);
    }
}

static uint64_t bytes_acknowledged(const int *sockets, int count)
{
    uint64_t bytes = 0;

    for (int i = 0; i < count; i++)
        bytes += info_of(sockets[i]).tcpi_bytes_acked;
    return bytes;
}

static float flood_send(int *sockets, int count, int milliseconds)
{
    struct stream streams[MAX_STREAMS];
    uint64_t before = bytes_acknowledged(sockets, count);
    int64_t deadline_ms = clock_ms() + FIRST_PACKET_MS;
    double mbps = 0;

    streams_start(streams, count, sockets, true);
    while (bytes_acknowledged(sockets, count) == before && clock_ms() < deadline_ms)
        poll(NULL, 0, TICK_MS);
    if (bytes_acknowledged(sockets, count) > before) {
        /* TCP's slow start and a shaper's first burst say nothing of the speed. */
        poll(NULL, 0, milliseconds / 4);
        int64_t began_ns = clock_ns();

        before = bytes_acknowledged(sockets, count);
        poll(NULL, 0, milliseconds - milliseconds / 4);
        uint64_t bytes = bytes_acknowledged(sockets, count) - before;

        /* The first packets did arrive, so a stall must not read as 0. */
        mbps = 8e3 * (double)(bytes + 1) / (double)(clock_ns() - began_ns);
    }
    streams_end(streams, count, sockets);
    return (float)mbps;
}

float pair_flood(struct pair *pair, int milliseconds, void (*barrier)(void *), void *context)
{
    struct stream streams[MAX_STREAMS];
    float mbps = 0;

    for (int turn = 0; turn < 2; turn++) {
        int *sockets = &pair->sockets[1 + turn * pair->streams];
        bool sends = (pair->step->node < pair->partner) == (turn == 0);
        int receiving = pair_is_open(pair) && !sends ? pair->streams : 0;

        streams_start(streams, receiving, sockets, false);
        if (pair_is_open(pair) && sends)
            mbps = flood_send(sockets, pair->streams, milliseconds);
        barrier(context);
        streams_end(streams, receiving, sockets);
    }
    return mbps;
}
