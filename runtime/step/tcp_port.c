#include "step/tcp_port.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

#include "step/close_failing.h"

static int port_take(uint16_t *port, bool listens)
{
    const int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, off = 0, on = 1;
    /* The port has the same place in an IPv4 address. */
    struct sockaddr_in6 own = { .sin6_family = AF_INET6 };
    socklen_t length = sizeof(own);
    int fd = socket(AF_INET6, type, 0);

    if (fd < 0 && errno == EAFNOSUPPORT)
        fd = socket(own.sin6_family = AF_INET, type, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
    /* Shared only once bound, so that the kernel does not pick a port that another step holds. */
    if (bind(fd, (struct sockaddr *)&own, sizeof(own)) < 0 ||
        getsockname(fd, (struct sockaddr *)&own, &length) < 0 ||
        (listens ? listen(fd, SOMAXCONN)
                 : setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on))) < 0)
        return close_failing(fd);
    *port = ntohs(own.sin6_port);
    return fd;
}

int tcp_port_listen(uint16_t *port)
{
    return port_take(port, true);
}

int tcp_port_reserve(uint16_t *port)
{
    return port_take(port, false);
}
