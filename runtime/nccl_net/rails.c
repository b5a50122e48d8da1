/* Parses the rails from the environment, and opens and configures sockets on them. */
#include "nccl_net/rails.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/nccl_net_env.h"
#include "util/close_failing.h"

enum {
    /* Fits the smallest MTU of IPv6. */
    SMALL_SEGMENT_BYTES = 1024
};

struct net_rails net_rails;
net_logger *net_log;

/* An interface's name may hold a comma, but no slash. */
static bool rail_parse(struct word *rest, struct net_rail *rail)
{
    struct word number, interface, address, tied, speed, timeout;
    char text[INET6_ADDRSTRLEN];
    long index, mbps, timeout_ms;

    if (!word_split(rest, '/', &number) || !word_split(rest, '/', &interface) ||
        !word_split(rest, '/', &address) || !word_split(rest, '/', &tied) ||
        !word_split(rest, '/', &speed) || !word_split(rest, ',', &timeout) ||
        !word_to_number(number, MAX_RAILS - 1, &index) ||
        !word_to_number(speed, INT32_MAX / MAX_RAILS, &mbps) ||
        !word_to_number(timeout, UINT32_MAX, &timeout_ms))
        return false;
    *rail = (struct net_rail){ (int)index, word_is(tied, "1"), (uint32_t)mbps,
                               .peer_timeout_ms = (uint32_t)timeout_ms };
    snprintf(rail->interface, sizeof(rail->interface), "%.*s", interface.length, interface.start);
    snprintf(text, sizeof(text), "%.*s", address.length, address.start);
    if (!socket_address_parse(text, 0, &rail->own))
        return false;
    if (IN6_IS_ADDR_LINKLOCAL(&rail->own.ipv6.sin6_addr))
        rail->own.ipv6.sin6_scope_id = if_nametoindex(rail->interface);
    return true;
}

static char *pci_path_find(const struct net_rail *rail)
{
    char link[64];

    snprintf(link, sizeof(link), "/sys/class/net/%s/device", rail->interface);
    return realpath(link, NULL);
}

enum nccl_result net_rails_read(void)
{
    const char *text = getenv(NET_RAILS_VARIABLE), *ports = getenv(NET_PORTS_VARIABLE);
    struct port_range *range = &net_rails.ports;
    int count = 0;

    if (net_rails.count > 0)
        return NCCL_SUCCESS;
    if (!text)
        return net_fail(NCCL_INVALID_USAGE, "the plugin knows no rails; start the program with "
                                            "`srun --gcoll-nccl-net`");
    if (ports && (!port_range_read(ports, range) || range->low == 0 || range->high <= range->low))
        return net_fail(NCCL_INVALID_USAGE, NET_PORTS_VARIABLE "=%s is not as gcoll set it", ports);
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
    for (int i = 0; i < count; i++)
        net_rails.each[i].pci_path = pci_path_find(&net_rails.each[i]);
    gethostname(net_rails.host, sizeof(net_rails.host) - 1);
    net_rails.count = count;
    return NCCL_SUCCESS;
}

uint8_t *net_rail_suffix(union socket_address *address, size_t *bytes)
{
    if (address->any.sa_family == AF_INET) {
        *bytes = sizeof(address->ipv4.sin_addr);
        return (uint8_t *)&address->ipv4.sin_addr;
    }
    *bytes = address->ipv6.sin6_scope_id ? 8 : sizeof(address->ipv6.sin6_addr);
    return address->ipv6.sin6_addr.s6_addr + sizeof(address->ipv6.sin6_addr) - *bytes;
}

void net_rail_adopt(const struct net_rail *rail, int fd)
{
    socket_tie(fd, rail->tied ? rail->interface : NULL);
    /* The peer timeout begins only when the socket has failed, so that should come sooner. */
    socket_tune(fd, rail->peer_timeout_ms / 2);
}

int net_rail_dial(const struct net_rail *rail, const union socket_address *address, uint16_t port,
                  bool cautious)
{
    union socket_address peer = *address;

    peer.ipv6.sin6_port = htons(port);
    int fd = socket_connect(&rail->own, rail->tied ? rail->interface : NULL, &peer,
                            cautious ? SMALL_SEGMENT_BYTES : 0);

    /* Only keepalive notices a rail that dies while the reply is awaited. */
    if (fd >= 0)
        socket_tune(fd, 0);
    return fd;
}

int net_rail_listen(const struct net_rail *rail, int shared, uint16_t port)
{
    union socket_address own = rail->own;
    int fd = socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -1;
    own.ipv6.sin6_port = htons(port);
    /* Shared only once bound, so that no two processes get the same port. */
    socket_option_set(shared, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_option_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_option_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    socket_tie(fd, rail->interface);
    return bind(fd, &own.any, sizeof(own)) < 0 || listen(fd, SOMAXCONN) < 0 ? close_failing(fd)
                                                                            : fd;
}
