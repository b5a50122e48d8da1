/* Parses the rails from the environment, and opens and configures sockets on them. */
#include "nccl_net/rails.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/nccl_net_env.h"
#include "util/close_failing.h"
#include "util/text.h"

enum {
    KEEPALIVE_IDLE_SECONDS = 30,
    KEEPALIVE_INTERVAL_SECONDS = 10,
    KEEPALIVE_PROBES = 3
};

struct net_rails net_rails;
net_logger *net_log;

static bool address_parse(struct net_rail *rail, struct word word)
{
    union net_endpoint *own = &rail->own;
    char text[INET6_ADDRSTRLEN];

    snprintf(text, sizeof(text), "%.*s", word.length, word.start);
    if (!strchr(text, ':'))
        return inet_pton(own->ipv4.sin_family = AF_INET, text, &own->ipv4.sin_addr) == 1;
    if (inet_pton(own->ipv6.sin6_family = AF_INET6, text, &own->ipv6.sin6_addr) != 1)
        return false;
    if (IN6_IS_ADDR_LINKLOCAL(&own->ipv6.sin6_addr))
        own->ipv6.sin6_scope_id = if_nametoindex(rail->interface);
    return true;
}

/* An interface's name may hold a comma, but no slash. */
static bool rail_parse(struct word *rest, struct net_rail *rail)
{
    struct word number, interface, address, tied, speed;
    long index, mbps;

    if (!word_split(rest, '/', &number) || !word_split(rest, '/', &interface) ||
        !word_split(rest, '/', &address) || !word_split(rest, '/', &tied) ||
        !word_split(rest, ',', &speed) || !word_to_number(number, MAX_RAILS - 1, &index) ||
        !word_to_number(speed, INT32_MAX / MAX_RAILS, &mbps))
        return false;
    *rail = (struct net_rail){ (int)index, word_is(tied, "1"), .mbps = (uint32_t)mbps };
    snprintf(rail->interface, sizeof(rail->interface), "%.*s", interface.length, interface.start);
    return address_parse(rail, address);
}

enum nccl_result net_rails_read(void)
{
    const char *text = getenv(NET_RAILS_VARIABLE);
    int count = 0;

    if (net_rails.count > 0)
        return NCCL_SUCCESS;
    if (!text)
        return net_fail(NCCL_INVALID_USAGE, "the plugin knows no rails; start the program with "
                                            "`srun --gcoll-nccl-net`");
    for (struct word rest = word_of(text); rest.start; count++) {
        if (count == MAX_RAILS || !rail_parse(&rest, &net_rails.each[count]))
            return net_fail(NCCL_INVALID_USAGE, NET_RAILS_VARIABLE "=%s is not as gcoll set it",
                            text);
        if (!if_nametoindex(net_rails.each[count].interface))
            return net_fail(NCCL_INVALID_USAGE,
                            "this program has no interface %s; run it in the node's own network "
                            "namespace",
                            net_rails.each[count].interface);
    }
    net_rails.count = count;
    return NCCL_SUCCESS;
}

uint8_t *net_rail_suffix(union net_endpoint *endpoint, size_t *bytes)
{
    if (endpoint->any.sa_family == AF_INET) {
        *bytes = sizeof(endpoint->ipv4.sin_addr);
        return (uint8_t *)&endpoint->ipv4.sin_addr;
    }
    *bytes = endpoint->ipv6.sin6_scope_id ? 8 : sizeof(endpoint->ipv6.sin6_addr);
    return endpoint->ipv6.sin6_addr.s6_addr + sizeof(endpoint->ipv6.sin6_addr) - *bytes;
}

void net_rail_adopt(const struct net_rail *rail, int fd)
{
    static const int options[][3] = {
        { IPPROTO_TCP, TCP_NODELAY, 1 },
        { IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS },
        { IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS },
        { IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES },
        { SOL_SOCKET, SO_KEEPALIVE, 1 },
        { IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1 },
    };

    for (size_t i = 0; i < sizeof(options) / sizeof(options[0]); i++)
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
    if (rail->tied)
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, rail->interface, strlen(rail->interface));
}

int net_rail_dial(const struct net_rail *rail, const uint8_t *suffix, uint16_t port)
{
    union net_endpoint peer = rail->own;
    size_t bytes;
    uint8_t *place = net_rail_suffix(&peer, &bytes);
    int fd = socket(peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -1;
    memcpy(place, suffix, bytes);
    /* The port has the same place in both families. */
    peer.ipv6.sin6_port = htons(port);
    net_rail_adopt(rail, fd);
    if (bind(fd, &rail->own.any, sizeof(rail->own)) < 0 ||
        (connect(fd, &peer.any, sizeof(peer)) < 0 && errno != EINPROGRESS))
        return close_failing(fd);
    return fd;
}
