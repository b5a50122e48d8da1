/* Finding the interfaces. Addresses come from them, never from looking the node's name up. */
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "place/machine_file.h"
#include "place/ports.h"
#include "place/ports_netlink.h"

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

/* The kernel goes by the higher of an interface's setting and that for all. */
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

/* Replaces `name` by the first interface under it, and returns how many there are. */
static size_t lower_take(char name[IF_NAMESIZE])
{
    char pattern[64];
    glob_t found = { 0 };

    snprintf(pattern, sizeof(pattern), NET "%s/lower_*", name);
    size_t count = glob(pattern, GLOB_NOESCAPE, NULL, &found) == 0 ? found.gl_pathc : 0;

    if (count > 0)
        text_copy(name, IF_NAMESIZE, strrchr(found.gl_pathv[0], '/') + strlen("/lower_"));
    globfree(&found);
    return count;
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
            port->card.mbps = slower(slower(port->card.mbps, mbps > 0 ? (uint32_t)mbps : 0),
                                     netlink_shaped_mbps(facts, if_nametoindex(name)));
        }
        size_t lower_count = lower_take(name);

        if (lower_count == 0)
            break;
        single &= lower_count == 1;
    }
    snprintf(path, sizeof(path), NET "%s/device", name);
    port_pci_read(path, port->pci);
    if (number_read(NET, name, "type") == HARDWARE_INFINIBAND)
        port->card.kind = PORT_INFINIBAND;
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

static struct port *interface_add(struct port_list *list, const struct ifaddrs *entry,
                                  const struct netlink_facts *facts)
{
    char name[IF_NAMESIZE];

    /* An IPv4 alias such as eth0:1 is an address of eth0. */
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    struct port *port = port_add(list, name);

    if (port) {
        link_describe(port, facts);
        port->card.state = entry->ifa_flags & IFF_RUNNING ? PORT_USABLE : PORT_DOWN;
    }
    return port;
}

static void address_describe(struct port *port, const struct ifaddrs *entry,
                             const struct ifaddrs *all, const struct netlink_facts *facts)
{
    struct card_port *card = &port->card;
    struct address mask = { { 0 } };
    int family = entry->ifa_addr->sa_family;

    card->family = family == AF_INET ? PORT_IPV4 : PORT_IPV6;
    address_take(entry->ifa_addr, &card->address);
    address_take(entry->ifa_netmask, &mask);
    for (int i = 0; i < 16; i++)
        card->prefix += __builtin_popcount(mask.bytes[i]);
    for (; all; all = all->ifa_next)
        if (is_link_local(all->ifa_addr) && !strcmp(all->ifa_name, port->name) &&
            address_take(all->ifa_addr, &card->link_local))
            card->flags |= PORT_HAS_LINK_LOCAL;
    if (netlink_has_gateway(facts, family, if_nametoindex(port->name)))
        card->flags |= PORT_ROUTED;
    if (family == AF_INET6 || arp_is_strict(port->name))
        card->flags |= PORT_STRICT_ARP;
    else if (sysctl_read(port->name, "arp_filter") >= 1)
        card->flags |= PORT_SOURCE_ROUTED;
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
    struct address unused;
    struct port *port;

    if (getifaddrs(&all) < 0)
        return error_set(error, "cannot list the network interfaces: %s", strerror(errno));
    netlink_facts_read(&facts);
    list->count = 0;
    list->matched_terms = 0;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (!(entry->ifa_flags & IFF_LOOPBACK) && address_take(entry->ifa_addr, &unused) &&
            !is_link_local(entry->ifa_addr) && (port = interface_add(list, entry, &facts)))
            address_describe(port, entry, all, &facts);
    ports_add_rdma(list, "");
    /* These are only for the report, so they come last, in case the list fills up. */
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (!(entry->ifa_flags & IFF_LOOPBACK) && !strchr(entry->ifa_name, ':') &&
            !is_listed(list, entry->ifa_name) && (port = interface_add(list, entry, &facts)) &&
            port->card.state == PORT_USABLE)
            port->card.state = PORT_UNADDRESSED;
    freeifaddrs(all);
    ports_relate(list);
    return 0;
}
