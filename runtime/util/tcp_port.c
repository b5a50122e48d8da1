/* Finds a free TCP port, within the site's range if there is one. */
#include "util/tcp_port.h"

#include <netinet/in.h>

#include "util/clock.h"
#include "util/close_failing.h"

/* What one more srun needs for a small step with PMIx. */
enum {
    SPARE_PORTS = 4
};

/* `*port` is the one wanted, or 0. */
static int port_bind(uint16_t *port, bool listens)
{
    const int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, off = 0, on = 1;
    /* The port has the same place in an IPv4 address. */
    struct sockaddr_in6 own = { .sin6_family = AF_INET6, .sin6_port = htons(*port) };
    socklen_t length = sizeof(own);
    int fd = socket(AF_INET6, type, 0);

    if (fd < 0 && errno == EAFNOSUPPORT)
        fd = socket(own.sin6_family = AF_INET, type, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    /* Without this, the closed connections of earlier steps would use up a range. */
    if (listens && *port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    /* Shared only once bound, so that the kernel does not pick a port that another step holds. */
    if (bind(fd, (struct sockaddr *)&own, sizeof(own)) < 0 ||
        getsockname(fd, (struct sockaddr *)&own, &length) < 0 ||
        (listens ? listen(fd, SOMAXCONN)
                 : setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))) < 0)
        return close_failing(fd);
    *port = ntohs(own.sin6_port);
    return fd;
}

static int port_search(int first, int count, uint16_t *port, bool listens)
{
    int64_t start = clock_ns();
    int fd = -1;

    for (int i = 0; i < count && fd < 0 && (i == 0 || errno == EADDRINUSE); i++) {
        *port = (uint16_t)(first + (start + i) % count);
        fd = port_bind(port, listens);
    }
    return fd;
}

/* A listener could take a port that is only reserved, so each kind has its half of a range. */
static int port_take(struct port_range range, uint16_t *port, bool listens)
{
    int count = (range.high - range.low + 1) / 2;

    *port = 0;
    if (count == 0)
        return port_bind(port, listens);
    return port_search(range.low + (listens ? 0 : count), count, port, listens);
}

static bool range_has_room(struct port_range range)
{
    int vacant = 0;

    for (int number = range.high; number && number >= range.low; number--) {
        int fd = port_bind(&(uint16_t){ (uint16_t)number }, true);

        if (fd < 0)
            continue;
        close(fd);
        if (++vacant > SPARE_PORTS)
            return true;
    }
    return false;
}

int tcp_port_listen(struct port_policy policy, uint16_t *port)
{
    struct port_range range = policy.preferred;
    int count = range_has_room(range) ? range.high - range.low + 1 : 0;
    int fd = port_search(range.low, count, port, true);

    return fd >= 0 ? fd : port_take(policy.required, port, true);
}

int tcp_port_reserve(struct port_policy policy, uint16_t *port)
{
    return port_take(policy.required, port, false);
}
