/* Connects TCP sockets from a given address and interface, and sets their options. */
#include "util/socket.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>

#include "util/close_failing.h"

enum {
    KEEPALIVE_PROBES = 3,
    MAX_IDLE_SECONDS = 32767
};

bool socket_address_parse(const char *text, uint16_t port, union socket_address *address)
{
    *address = (union socket_address){ .ipv6 = { .sin6_port = htons(port) } };
    if (strchr(text, ':'))
        return inet_pton(address->ipv6.sin6_family = AF_INET6, text, &address->ipv6.sin6_addr) == 1;
    return inet_pton(address->ipv4.sin_family = AF_INET, text, &address->ipv4.sin_addr) == 1;
}

void socket_option_set(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

bool socket_tie(int fd, const char *interface)
{
    return !interface ||
           setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface, strlen(interface)) == 0;
}

void socket_tune(int fd, uint32_t peer_timeout_ms)
{
    int seconds = (int)(peer_timeout_ms / 1000), interval = seconds / 6 > 1 ? seconds / 6 : 1;
    int idle = seconds > KEEPALIVE_PROBES * interval ? seconds - KEEPALIVE_PROBES * interval : 1;

    socket_option_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_option_set(fd, IPPROTO_TCP, TCP_KEEPIDLE,
                      idle < MAX_IDLE_SECONDS ? idle : MAX_IDLE_SECONDS);
    socket_option_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    socket_option_set(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    socket_option_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

int socket_connect(const union socket_address *own, const char *interface,
                   const union socket_address *peer, int segment_bytes)
{
    int fd = socket(peer->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -1;
    /* Lets connections to different peers share a local port, so that ports do not run out. */
    socket_option_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (segment_bytes)
        socket_option_set(fd, IPPROTO_TCP, TCP_MAXSEG, segment_bytes);
    socket_tie(fd, interface);
    if ((own && bind(fd, &own->any, sizeof(*own)) < 0) ||
        (connect(fd, &peer->any, sizeof(*peer)) < 0 && errno != EINPROGRESS))
        return close_failing(fd);
    return fd;
}
