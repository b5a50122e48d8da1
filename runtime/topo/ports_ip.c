/* Discovers the IP interfaces: their addresses, speeds and the NICs under them. Addresses come from
 * the interfaces, never from looking up the node's name. */
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo/ports.h"
#include "topo/ports_netlink.h"
#include "util/machine_file.h"

#define NET "/sys/class/net/"

enum {
    MAX_STACKING = 8,
    HARDWARE_INFINIBAND = 32
};

static long number_read(const char *folder, const char *interface, const char *file)
{
    char text[32];

    machine_file_read(text, sizeof(text), "%s%s/%s", folder, interface, file);
    return strtol(text, NULL, 10);
}

/* The kernel uses the higher of an interface's own setting and the setting for "all". */
static long sysctl_read(const char *interface, const char *name)
{
    long own = number_read("/proc/sys/net/ipv4/conf/", interface, name);
    long all = number_read("/proc/sys/net/ipv4/conf/", "all", name);

    return own > all ? own : all;
}

/* Higher values of arp_ignore do not look at which interface was asked. */
static bool arp_is_strict(const char *interface)
{
    long ignore = sysctl_read(interface, "arp_ignore");

    return (ignore == 1 || ignore == 2) && sysctl_read(interface, "arp_announce") >= 2 &&
           sysctl_read(interface, "rp_filter") != 1;
}

/* The interfaces under a VLAN, a bond, a bridge or the like. The caller frees `found`. */
static size_t lowers_find(const char *name, glob_t *found)
{
    char pattern[64];

    snprintf(pattern, sizeof(pattern), NET "%s/lower_*", name);
    return glob(pattern, GLOB_NOESCAPE, NULL, found) == 0 ? found->gl_pathc : 0;
}

static const char *lower_name(const glob_t *found, size_t index)
{
    return strrchr(found->gl_pathv[index], '/') + strlen("/lower_");
}

/* Replaces `name` by the first interface under it, and returns how many there are. */
static size_t lower_take(char name[IF_NAMESIZE])
{
    glob_t found = { 0 };
    size_t count = lowers_find(name, &found);

    if (count > 0)
        text_copy(name, IF_NAMESIZE, lower_name(&found, 0));
    globfree(&found);
    return count;
}

/* Also true of a bridge or a VLAN that has only tunnels under it. */
static bool interface_is_tunnel(const char *name, const struct netlink_facts *facts)
{
    glob_t found = { 0 };

    if (netlink_interface(facts, if_nametoindex(name))->kind == INTERFACE_TUNNEL)
        return true;
    size_t count = lowers_find(name, &found), tunnels = 0;

    while (tunnels < count && interface_is_tunnel(lower_name(&found, tunnels), facts))
        tunnels++;
    globfree(&found);
    return count > 0 && tunnels == count;
}

void port_pci_read(const char *device_folder, char pci[PCI_ADDRESS_BYTES])
{
    char path[PATH_MAX];

    pci[0] = '\0';
    if (!realpath(device_folder, path))
        return;
    /* The last function on the path: a virtio device, say, hangs below one. */
    for (char *rest = path, *part; (part = strsep(&rest, "/"));) {
        int length = 0;

        (void)sscanf(part, "%*x:%*2x:%*2x.%*1x%n", &length);
        if (length > 0 && part[length] == '\0')
            text_copy(pci, PCI_ADDRESS_BYTES, part);
    }
}

static uint32_t slower(uint32_t mbps, uint32_t limit)
{
    return limit && (!mbps || limit < mbps) ? limit : mbps;
}

/* A bond or a bridge of several is one link; its place on the bus is that of its first member. */
static void link_describe(struct port *port, const struct netlink_facts *facts)
{
    char name[IF_NAMESIZE], path[64];
    bool single = true;

    text_copy(name, sizeof(name), port->link_name);
    for (int depth = 0; depth < MAX_STACKING; depth++) {
        if (single) {
            long mbps = number_read(NET, name, "speed");

            text_copy(port->link_name, sizeof(port->link_name), name);
            port->nodeinfo.mbps =
                slower(slower(port->nodeinfo.mbps, mbps > 0 ? (uint32_t)mbps : 0),
                       netlink_interface(facts, if_nametoindex(name))->shaped_mbps);
        }
        size_t lower_count = lower_take(name);

        if (lower_count == 0)
            break;
        single &= lower_count == 1;
    }
    snprintf(path, sizeof(path), NET "%s/device", name);
    port_pci_read(path, port->pci);
    snprintf(path, sizeof(path), NET "%s/phy80211", name);
    if (access(path, F_OK) == 0)
        port->nodeinfo.flags |= PORT_WIRELESS;
    if (number_read(NET, name, "type") == HARDWARE_INFINIBAND)
        port->nodeinfo.kind = PORT_INFINIBAND;
}

static bool address_take(const struct sockaddr *source, struct address *address)
{
    if (source && source->sa_family == AF_INET)
        memcpy(address->bytes, &((const struct sockaddr_in *)source)->sin_addr, 4);
    else if (source && source->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)source)->sin6_addr, 16);
    else
        return false;
    return true;
}

static bool is_link_local(const struct sockaddr *address)
{
    return address && address->sa_family == AF_INET6 &&
           IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* False for loopback and IPv6 link-local addresses. Any other address on lo counts: a node that
 * does its own routing is known by such an address. */
static bool is_reachable(const struct sockaddr *address)
{
    if (address && address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 !=
               IN_LOOPBACKNET;
    return address && address->sa_family == AF_INET6 && !is_link_local(address) &&
           !IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* Gloo, NCCL and UCX take the first address that getifaddrs() lists under an interface's name. */
static const struct ifaddrs *first_address_of(const char *name, const struct ifaddrs *all)
{
    struct address unused;

    while (all && (strcmp(all->ifa_name, name) != 0 || !address_take(all->ifa_addr, &unused)))
        all = all->ifa_next;
    return all;
}

bool source_address_find(const struct sockaddr *peer, socklen_t peer_bytes, struct address *source)
{
    struct sockaddr_storage own = { 0 };
    socklen_t own_bytes = sizeof(own);
    int fd = socket(peer->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    *source = (struct address){ { 0 } };
    if (fd < 0)
        return false;
    bool found = connect(fd, peer, peer_bytes) == 0 &&
                 getsockname(fd, (struct sockaddr *)&own, &own_bytes) == 0;

    close(fd);
    return found && address_take((struct sockaddr *)&own, source);
}

static void primary_mark(struct port_list *list)
{
    const char *srun = getenv("SLURM_LAUNCH_NODE_IPADDR");
    struct addrinfo *found;
    struct address source;

    if (!srun || getaddrinfo(srun, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found))
        return;
    int family = found->ai_family == AF_INET ? PORT_IPV4 : PORT_IPV6;
    bool sought = source_address_find(found->ai_addr, found->ai_addrlen, &source);

    for (struct port *port = list->ports; sought && port < list->ports + list->count; port++) {
        if (port->nodeinfo.family == family && port->nodeinfo.state == PORT_USABLE &&
            !memcmp(&port->nodeinfo.address, &source, sizeof(source))) {
            port->nodeinfo.flags |= PORT_PRIMARY;
            sought = false;
        }
    }
    freeaddrinfo(found);
}

static struct port *interface_add(struct port_list *list, const struct ifaddrs *entry,
                                  const struct netlink_facts *facts)
{
    char name[IF_NAMESIZE];

    /* An IPv4 alias such as eth0:1 is an address of eth0. */
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    struct port *port = port_add(list, name);

    if (port) {
        link_describe(port, facts);
        port->nodeinfo.state = entry->ifa_flags & IFF_RUNNING ? PORT_USABLE : PORT_DOWN;
    }
    return port;
}

static void address_describe(struct port *port, const struct ifaddrs *entry,
                             const struct ifaddrs *all, const struct netlink_facts *facts)
{
    struct nodeinfo_port *nodeinfo = &port->nodeinfo;
    struct address mask = { { 0 } };
    int family = entry->ifa_addr->sa_family;
    const struct interface_facts *interface = netlink_interface(facts, if_nametoindex(port->name));

    nodeinfo->family = family == AF_INET ? PORT_IPV4 : PORT_IPV6;
    address_take(entry->ifa_addr, &nodeinfo->address);
    address_take(entry->ifa_netmask, &mask);
    for (int i = 0; i < 16; i++)
        nodeinfo->prefix += __builtin_popcount(mask.bytes[i]);
    if (first_address_of(port->name, all) == entry)
        nodeinfo->flags |= PORT_FIRST;
    for (; all; all = all->ifa_next)
        if (is_link_local(all->ifa_addr) && !strcmp(all->ifa_name, port->name) &&
            address_take(all->ifa_addr, &nodeinfo->link_local))
            nodeinfo->flags |= PORT_HAS_LINK_LOCAL;
    if (interface_is_tunnel(port->name, facts))
        nodeinfo->flags |= PORT_TUNNEL;
    if (interface->in_vrf)
        nodeinfo->flags |= PORT_IN_VRF;
    if (entry->ifa_flags & IFF_LOOPBACK || interface->kind == INTERFACE_DUMMY)
        nodeinfo->flags |= PORT_FLOATING;
    /* An address that is a subnet by itself is of use only through routes, on whichever NIC. */
    if (family == AF_INET ? interface->routed_ipv4 || nodeinfo->prefix == 32
                          : interface->routed_ipv6 || nodeinfo->prefix == 128)
        nodeinfo->flags |= PORT_ROUTED;
    if (family == AF_INET6 || arp_is_strict(port->name))
        nodeinfo->flags |= PORT_STRICT_ARP;
    else if (sysctl_read(port->name, "arp_filter") >= 1)
        nodeinfo->flags |= PORT_SOURCE_ROUTED;
}

static bool is_listed(const struct port_list *list, const char *name)
{
    for (int i = 0; i < list->count; i++)
        if (!strcmp(list->ports[i].name, name))
            return true;
    return false;
}

int ports_discover(struct port_list *list, struct error *error)
{
    struct netlink_facts facts;
    struct ifaddrs *all;
    struct port *port;

    if (getifaddrs(&all) < 0)
        return error_set(error, "cannot list the network interfaces: %s", strerror(errno));
    netlink_facts_read(&facts);
    list->count = 0;
    list->matched_terms = 0;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (is_reachable(entry->ifa_addr) && (port = interface_add(list, entry, &facts)))
            address_describe(port, entry, all, &facts);
    primary_mark(list);
    ports_add_rdma(list, "");
    /* Interfaces with no address are only for the report, so they come last, in case the list fills
     * up. */
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (!(entry->ifa_flags & IFF_LOOPBACK) && !strchr(entry->ifa_name, ':') &&
            !is_listed(list, entry->ifa_name) && (port = interface_add(list, entry, &facts)) &&
            port->nodeinfo.state == PORT_USABLE)
            port->nodeinfo.state = PORT_UNADDRESSED;
    freeifaddrs(all);
    ports_relate(list);
    return 0;
}
