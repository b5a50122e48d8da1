/* Asks the kernel how it treats sockets in a subnet that several NICs share. Nothing is sent. */
#include "launch/agent/bootstrap/subnet_checks.h"

#include <string.h>
#include <unistd.h>

#include "util/socket.h"

/* The port by which a socket that binds no address leaves for this port's subnet, or NULL. The
 * neighbour that is looked up lies in the same /30, and is no broadcast address. */
static const struct port *default_port(const struct port_list *list, const struct port *port)
{
    union socket_address neighbour = { .ipv6.sin6_family = AF_INET6 };
    struct address address = port->nodeinfo.address, source;

    if (port->nodeinfo.family == PORT_IPV4) {
        address.bytes[3] =
            address.bytes[3] % 4 == 1 ? address.bytes[3] + 1 : (address.bytes[3] & ~3) + 1;
        neighbour.ipv4.sin_family = AF_INET;
        memcpy(&neighbour.ipv4.sin_addr, &address, sizeof(struct in_addr));
    } else {
        address.bytes[15] ^= 2;
        memcpy(&neighbour.ipv6.sin6_addr, &address, sizeof(struct in6_addr));
    }
    if (!source_address_find(&neighbour.any, sizeof(neighbour), &source))
        return NULL;
    for (const struct port *each = list->ports; each < list->ports + list->count; each++)
        if (each->nodeinfo.family == port->nodeinfo.family &&
            each->nodeinfo.flags & PORT_SHARES_SUBNET &&
            !memcmp(&each->nodeinfo.address, &source, sizeof(source)))
            return each;
    return NULL;
}

static void detour_check(const struct port_list *list, const char *node, struct error *warnings)
{
    const struct port *best = NULL, *taken;

    for (const struct port *each = list->ports; each < list->ports + list->count; each++)
        if (each->nodeinfo.state == PORT_USABLE && each->nodeinfo.family != PORT_FABRIC &&
            !(each->nodeinfo.flags & (PORT_TUNNEL | PORT_FLOATING)) &&
            (!best || each->nodeinfo.mbps > best->nodeinfo.mbps))
            best = each;
    if (best && best->nodeinfo.flags & PORT_SHARES_SUBNET && (taken = default_port(list, best)) &&
        taken->nodeinfo.mbps > 0 && taken->nodeinfo.mbps < best->nodeinfo.mbps / 2)
        error_append(warnings,
                     "other libraries, such as Gloo and NCCL, cannot use the fastest NIC of %d "
                     "Gbit/s, %s on %s, because the slower %s has the first route to its subnet; "
                     "ask the site to give the two NICs subnets that do not overlap\n",
                     (int)(best->nodeinfo.mbps / 1000), best->name, node, taken->name);
}

/* Before Linux 5.7, only root may tie a socket to a NIC. */
static void tie_check(const struct port_list *list, const char *node, struct error *warnings)
{
    const int relevant = PORT_SHARES_SUBNET | PORT_STRICT_ARP | PORT_HAS_LINK_LOCAL;

    for (const struct port *each = list->ports; each < list->ports + list->count; each++) {
        if (each->nodeinfo.state != PORT_USABLE ||
            (each->nodeinfo.flags & relevant) != (PORT_SHARES_SUBNET | PORT_STRICT_ARP))
            continue;
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd >= 0 && !socket_tie(fd, each->name))
            error_append(warnings,
                         "one NIC may carry everything, because only Linux 5.7 or later lets gcoll "
                         "tie a socket to %s on %s, which shares its subnet; on every node, run "
                         "`sysctl net.ipv6.conf.all.disable_ipv6=0`\n",
                         each->name, node);
        if (fd >= 0)
            close(fd);
        return;
    }
}

void subnets_check(const struct port_list *list, const char *node, struct error *warnings)
{
    detour_check(list, node, warnings);
    tie_check(list, node, warnings);
}
