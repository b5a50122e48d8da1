/* Takes one socket through the handshake, without blocking. */
#include "nccl_net/dial.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "util/clock.h"

enum {
    /* For the peer's kernel to answer the connect, and again to acknowledge the hello. */
    ANSWER_MS = 500,
    MAX_PADDING = 9216,
};

int net_dial_start(struct net_dial *dial, const struct net_rail *rail,
                   const union socket_address *address, uint16_t port, bool cautious)
{
    dial->hello.rail = (uint8_t)rail->number;
    dial->greeted = false;
    dial->deadline_ms = clock_ms() + ANSWER_MS;
    dial->watch.fd = net_rail_dial(rail, address, port, cautious);
    return dial->watch.fd >= 0 && net_watch_for(&dial->watch, EPOLLOUT) ? EINPROGRESS : errno;
}

/* A fresh socket takes this little whole. */
static int hello_send(struct net_dial *dial)
{
    static char zeros[MAX_PADDING];
    int segment_bytes = 0;

    getsockopt(dial->watch.fd, IPPROTO_TCP, TCP_MAXSEG, &segment_bytes,
               &(socklen_t){ sizeof(int) });
    dial->hello.padding = MIN(segment_bytes, MAX_PADDING);
    struct iovec parts[] = { { &dial->hello, sizeof(dial->hello) },
                             { zeros, dial->hello.padding } };
    ssize_t bytes = sendmsg(dial->watch.fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
                            MSG_NOSIGNAL);

    if (bytes != (ssize_t)(sizeof(dial->hello) + dial->hello.padding))
        return bytes < 0 ? errno : ENOBUFS;
    dial->greeted = true;
    dial->deadline_ms = clock_ms() + ANSWER_MS;
    net_watch_for(&dial->watch, EPOLLIN);
    return EINPROGRESS;
}

bool net_dial_has_arrived(const struct net_dial *dial)
{
    int unacknowledged;

    return dial->greeted && ioctl(dial->watch.fd, SIOCOUTQ, &unacknowledged) == 0 &&
           unacknowledged == 0;
}

int net_dial_advance(struct net_dial *dial, struct net_reply *reply)
{
    bool is_late = clock_ms() >= dial->deadline_ms;

    if (poll(&(struct pollfd){ dial->watch.fd, dial->greeted ? POLLIN : POLLOUT, 0 }, 1, 0) <= 0)
        return is_late && !net_dial_has_arrived(dial) ? ETIMEDOUT : EINPROGRESS;
    if (!dial->greeted)
        return hello_send(dial);
    ssize_t bytes = recv(dial->watch.fd, reply, sizeof(*reply), 0);

    return bytes == sizeof(*reply) ? 0 : bytes < 0 ? errno : ECONNRESET;
}

/* A forked worker may have a copy of the socket, so close() alone would tell the peer nothing. */
static void dial_close(struct net_dial *dial, bool resets)
{
    if (dial->watch.fd < 0)
        return;
    net_watch_for(&dial->watch, 0);
    if (!resets ||
        connect(dial->watch.fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)))
        shutdown(dial->watch.fd, SHUT_WR);
    close(dial->watch.fd);
    dial->watch.fd = -1;
}

void net_dial_abort(struct net_dial *dial)
{
    dial_close(dial, true);
}

void net_dial_finish(struct net_dial *dial)
{
    dial_close(dial, false);
}
