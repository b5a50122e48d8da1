/* Creates TCP sockets that are bound to a rail, and sets their options. */
#include "launch/agent/overlay/route.h"

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "topo/ports.h"
#include "util/bits.h"
#include "util/close_failing.h"

enum {
    /* With its headers and a tunnel's, this is within IPv6's least MTU. */
    SMALL_SEGMENT_BYTES = 1024
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static void option_set(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

void socket_tune(int fd)
{
    enum {
        PROBES = 3,
        MAX_IDLE_SECONDS = 32767
    };
    int seconds = (int)(agent.agent_args.settings.peer_timeout_ms / 1000);
    int interval = seconds / 6 > 1 ? seconds / 6 : 1, idle = seconds - PROBES * interval;

    option_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    option_set(fd, IPPROTO_TCP, TCP_KEEPIDLE,
               idle < 1                  ? 1
               : idle < MAX_IDLE_SECONDS ? idle
                                         : MAX_IDLE_SECONDS);
    option_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    option_set(fd, IPPROTO_TCP, TCP_KEEPCNT, PROBES);
    option_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

static const char *interface_of(int rail)
{
    return nodeinfo_string(agent_nodeinfo(agent.node),
                           rail_port(&agent.step_plan.ip, agent.node, rail)->name);
}

/* Among NICs of one subnet, the routing table would send everything out of the first. A tied socket
 * hears only its own NIC, which is safe only if ARP brings its packets there. */
void route_adopt(int fd, uint32_t rail)
{
    const struct rails *rails = &agent.step_plan.ip;
    const int needed = PORT_SHARES_SUBNET | PORT_STRICT_ARP;

    if (rail < MAX_RAILS && bits_have(rails->present[agent.node], (int)rail) &&
        !rails->rails[rail].link_local &&
        (rail_port(rails, agent.node, (int)rail)->flags & needed) == needed)
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface_of((int)rail),
                   strlen(interface_of((int)rail)));
}

/* Neighbour discovery answers only on the NIC that owns a link-local address, so those keep rails
 * apart in one subnet with no help from the site. */
static union endpoint endpoint_of(int node, int rail, uint16_t port)
{
    const struct nodeinfo_port *source = rail_port(&agent.step_plan.ip, node, rail);
    bool link_local = agent.step_plan.ip.rails[rail].link_local;
    union endpoint endpoint = { .ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };

    if (link_local) {
        memcpy(&endpoint.ipv6.sin6_addr, &source->link_local, sizeof(struct in6_addr));
        endpoint.ipv6.sin6_scope_id = if_nametoindex(interface_of(rail));
    } else if (source->family == PORT_IPV6) {
        memcpy(&endpoint.ipv6.sin6_addr, &source->address, sizeof(struct in6_addr));
    } else {
        endpoint.ipv4.sin_family = AF_INET;
        memcpy(&endpoint.ipv4.sin_addr, &source->address, sizeof(struct in_addr));
    }
    return endpoint;
}

static int endpoint_connect(int node, int rail, uint16_t port, bool small)
{
    union endpoint own = endpoint_of(agent.node, rail, 0);
    union endpoint peer = endpoint_of(node, rail, port);
    int fd = socket(peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -1;
    /* Lets links to different peers share a local port, so that they do not run out. */
    option_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    /* TCP tells the peer the segment size, so the limit holds for both directions. */
    if (small)
        option_set(fd, IPPROTO_TCP, TCP_MAXSEG, SMALL_SEGMENT_BYTES);
    route_adopt(fd, rail);
    if (bind(fd, &own.any, sizeof(own)) < 0 ||
        (connect(fd, &peer.any, sizeof(peer)) < 0 && errno != EINPROGRESS))
        return close_failing(fd);
    return fd;
}

int route_connect(int node, int rail)
{
    const uint64_t *lossy = agent.step_plan.ip.lossy;

    return endpoint_connect(node, rail, agent_nodeinfo(node)->agent_port,
                            bits_have(lossy[agent.node] | lossy[node], rail));
}

int route_connect_cautiously(int node, int rail)
{
    return endpoint_connect(node, rail, agent_nodeinfo(node)->agent_port, true);
}

int route_connect_port(int node, int rail, uint16_t port)
{
    return endpoint_connect(node, rail, port, false);
}

int route_listen_beside(int connected, uint16_t *port)
{
    union endpoint own = { 0 };
    socklen_t bytes = sizeof(own);

    if (getsockname(connected, &own.any, &bytes) < 0)
        return -1;
    int fd = socket(own.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    /* The port has the same place in both families. An IPv4 address comes mapped into IPv6. */
    own.ipv4.sin_port = 0;
    option_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, &own.any, bytes) < 0 || listen(fd, 1) < 0 || getsockname(fd, &own.any, &bytes) < 0)
        return close_failing(fd);
    *port = ntohs(own.ipv4.sin_port);
    return fd;
}

/* The kernel picks a source address by the destination alone, and then routes by both. If it picks
 * the rail's, the two kinds of socket are the same from there on. */
bool route_is_default(int node, int rail)
{
    union endpoint peer = endpoint_of(node, rail, agent_nodeinfo(node)->agent_port);
    struct address source;

    return source_address_find(&peer.any, sizeof(peer), &source) &&
           !memcmp(&source, &rail_port(&agent.step_plan.ip, agent.node, rail)->address,
                   sizeof(source));
}
