/* Finds the addresses and the interface by which a socket takes a rail. */
#include "launch/agent/overlay/route.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "topo/ports.h"
#include "util/bits.h"

enum {
    /* With its headers and a tunnel's, this is within IPv6's least MTU. */
    SMALL_SEGMENT_BYTES = 1024
};

/* Among NICs of one subnet, the routing table would send everything out of the first. A tied socket
 * hears only its own NIC, which is safe only if ARP brings its packets there. */
const char *route_tie(const struct step *step, uint32_t rail)
{
    const struct rails *rails = &step->plan.ip;
    const int needed = PORT_SHARES_SUBNET | PORT_STRICT_ARP;
    bool tied = rail < MAX_RAILS && bits_have(rails->present[step->node], (int)rail) &&
                !rails->rails[rail].link_local &&
                (rail_port(rails, step->node, (int)rail)->flags & needed) == needed;

    return tied ? step_interface(step, (int)rail) : NULL;
}

/* Neighbour discovery answers only on the NIC that owns a link-local address, so those keep rails
 * apart in one subnet with no help from the site. */
static union socket_address route_address(const struct step *step, int node, int rail,
                                          uint16_t port)
{
    const struct nodeinfo_port *source = rail_port(&step->plan.ip, node, rail);
    union socket_address address = { .ipv6 = { AF_INET6, .sin6_port = htons(port) } };

    if (step->plan.ip.rails[rail].link_local) {
        memcpy(&address.ipv6.sin6_addr, &source->link_local, sizeof(struct in6_addr));
        address.ipv6.sin6_scope_id = if_nametoindex(step_interface(step, rail));
    } else if (source->family == PORT_IPV6) {
        memcpy(&address.ipv6.sin6_addr, &source->address, sizeof(struct in6_addr));
    } else {
        address.ipv4.sin_family = AF_INET;
        memcpy(&address.ipv4.sin_addr, &source->address, sizeof(struct in_addr));
    }
    return address;
}

int route_connect(const struct step *step, int node, int rail, uint16_t port, bool cautious)
{
    const uint64_t *lossy = step->plan.ip.lossy;
    union socket_address own = route_address(step, step->node, rail, 0);
    union socket_address peer = route_address(step, node, rail, port);
    bool small = cautious || bits_have(lossy[step->node] | lossy[node], rail);

    return socket_connect(&own, route_tie(step, rail), &peer, small ? SMALL_SEGMENT_BYTES : 0);
}

/* The kernel picks a source address by the destination alone, and then routes by both. If it picks
 * the rail's, the two kinds of socket are the same from there on. */
bool route_is_default(const struct step *step, int node, int rail)
{
    union socket_address peer =
        route_address(step, node, rail, step_nodeinfo(step, node)->agent_port);
    struct address source;

    return source_address_find(&peer.any, sizeof(peer), &source) &&
           !memcmp(&source, &rail_port(&step->plan.ip, step->node, rail)->address, sizeof(source));
}

bool route_is_resolved(const struct step *step, int node, int rail)
{
    union socket_address peer = route_address(step, node, rail, 0);
    struct arpreq entry = { .arp_pa = peer.any };
    int fd = peer.any.sa_family == AF_INET ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;

    if (fd < 0)
        return false;
    text_copy(entry.arp_dev, sizeof(entry.arp_dev), step_interface(step, rail));
    bool resolved = ioctl(fd, SIOCGARP, &entry) == 0 && entry.arp_flags & ATF_COM;

    close(fd);
    return resolved;
}
