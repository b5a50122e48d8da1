/* Finishes sending on the links of programs that have ended. */
#include "launch/agent/ranks/drain.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "launch/agent/agent.h"

enum {
    DISCARD_BYTES = 1 << 16
};

struct drain {
    struct watch watch;
    LIST_ENTRY(drain) others;
    struct bytes owed;
    size_t written;
};

static LIST_HEAD(, drain) drains;

static void drain_write(struct drain *drain)
{
    size_t left = drain->owed.size - drain->written;
    ssize_t bytes = left ? send(drain->watch.fd, (char *)drain->owed.data + drain->written, left,
                                MSG_DONTWAIT | MSG_NOSIGNAL)
                         : 0;

    drain->written += bytes >= 0 ? (size_t)bytes : errno == EAGAIN ? 0 : left;
    if (drain->written == drain->owed.size)
        shutdown(drain->watch.fd, SHUT_WR);
    watch_for(&drain->watch, drain->written == drain->owed.size ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

/* The end of input means that the peer has gone too, so nobody will read any more. */
static void drain_ready(struct watch *watch, uint32_t events)
{
    static char discarded[DISCARD_BYTES];
    struct drain *drain = container_of(watch, struct drain, watch);
    ssize_t bytes = recv(watch->fd, discarded, sizeof(discarded), MSG_DONTWAIT);

    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        LIST_REMOVE(drain, others);
        watch_close(watch);
        free(drain->owed.data);
        free(drain);
    } else if (events & EPOLLOUT) {
        drain_write(drain);
    }
}

void drain_add(int fd, struct bytes owed)
{
    struct drain *drain = allocate(sizeof(*drain));

    drain->owed = owed;
    drain->watch = (struct watch){ .fd = fd, .ready = drain_ready };
    LIST_INSERT_HEAD(&drains, drain, others);
    drain_write(drain);
}

/* A peer that only does not read still answers the probes of its closed window. */
static bool peer_is_cut_off(int fd)
{
    struct tcp_info info;
    socklen_t length = sizeof(info);

    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) < 0 ||
           ((info.tcpi_probes > 1 || info.tcpi_retransmits > 0) &&
            info.tcpi_last_ack_recv > agent.agent_args.settings.peer_timeout_ms);
}

bool drain_is_done(void)
{
    const struct drain *drain;

    LIST_FOREACH (drain, &drains, others) {
        int unacknowledged = 0;

        /* The end of the stream counts as one byte, and need not be waited for. */
        ioctl(drain->watch.fd, SIOCOUTQ, &unacknowledged);
        if ((unacknowledged > 1 || drain->written < drain->owed.size) &&
            !peer_is_cut_off(drain->watch.fd))
            return false;
    }
    return true;
}
