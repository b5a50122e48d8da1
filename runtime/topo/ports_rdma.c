/* Discovers RDMA ports from sysfs alone. A RoCE or Slingshot port is represented by the addresses
 * of its Ethernet interface. An InfiniBand, Omni-Path or EFA port gets a PORT_FABRIC entry of its
 * own. */
#include <arpa/inet.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo/ports.h"
#include "util/machine_file.h"

enum {
    GID_PREFIX_BITS = 64,
    CAPABILITY_IS_SM = 1 << 1,
    AMAZON_VENDOR = 0x1d0f,
    CORNELIS_VENDOR = 0x434e,
    INTEL_VENDOR = 0x8086,
};

struct rdma_port {
    const char *folder; /* .../infiniband/DEVICE/ports/NUMBER */
    char name[RDMA_NAME_BYTES];
    char pci[PCI_ADDRESS_BYTES];
    char interface[ATTRIBUTE_BYTES];
    long number;
    enum port_kind kind;
    bool software, denied;
};

/* In a container, only the GIDs of its own interfaces can be read, wherever they are in the table.
 */
static void interface_find(struct rdma_port *rdma)
{
    char file[64], path[PATH_MAX];

    for (int index = 0; !rdma->interface[0]; index++) {
        snprintf(file, sizeof(file), "gid_attrs/ndevs/%d", index);
        snprintf(path, sizeof(path), "%s/%s", rdma->folder, file);
        if (access(path, F_OK) < 0)
            return;
        attribute_read(rdma->folder, file, rdma->interface);
    }
}

/* sysfs also lists the devices that a container or a cgroup withholds. */
static bool device_is_denied(const char *name, const char *root)
{
    char path[PATH_MAX], text[ATTRIBUTE_BYTES];
    size_t length = strcspn(name, ":");
    glob_t found = { 0 };
    bool denied = false;

    snprintf(path, sizeof(path), "%s/sys/class/infiniband_verbs/uverbs*", root);
    glob(path, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (strlen(attribute_read(found.gl_pathv[i], "ibdev", text)) != length ||
            strncmp(text, name, length) != 0)
            continue;
        snprintf(path, sizeof(path), "%s/dev/infiniband%s", root, strrchr(found.gl_pathv[i], '/'));
        denied = access(path, R_OK | W_OK) < 0;
        break;
    }
    globfree(&found);
    return denied;
}

static bool interface_is_on(const struct rdma_port *rdma, const struct port *port, const char *root)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s/sys/class/net/%s", root, port->link_name);
    return !strcmp(rdma->interface, port->link_name) ||
           (rdma->pci[0] && !strcmp(rdma->pci, port->pci) &&
            (long)attribute_number(folder, "dev_port", 0) == rdma->number - 1);
}

static void interface_mark(struct port *port, const struct rdma_port *rdma)
{
    /* Software never takes the place of a NIC's own RDMA, whichever is listed first. */
    if (rdma->software && port->nodeinfo.kind != PORT_ETHERNET)
        return;
    memcpy(port->rdma, rdma->name, sizeof(port->rdma));
    if (!port->pci[0])
        memcpy(port->pci, rdma->pci, sizeof(port->pci));
    port->nodeinfo.kind = rdma->kind;
    port->nodeinfo.flags &= ~(PORT_SOFT_RDMA | PORT_RDMA_DENIED);
    port->nodeinfo.flags |=
        (rdma->software ? PORT_SOFT_RDMA : 0) | (rdma->denied ? PORT_RDMA_DENIED : 0);
}

static void fabric_port_add(struct port_list *list, const struct rdma_port *rdma)
{
    struct port *port = port_add(list, rdma->name);
    char text[ATTRIBUTE_BYTES];

    if (!port)
        return;
    memcpy(port->rdma, rdma->name, sizeof(port->rdma));
    memcpy(port->pci, rdma->pci, sizeof(port->pci));
    port->nodeinfo.family = PORT_FABRIC;
    port->nodeinfo.kind = rdma->kind;
    port->nodeinfo.prefix = GID_PREFIX_BITS;
    inet_pton(AF_INET6, attribute_read(rdma->folder, "gids/0", text), port->nodeinfo.address.bytes);
    double mbps = attribute_number(rdma->folder, "rate", 0) * 1000;
    uint32_t manager = (uint32_t)attribute_number(rdma->folder, "sm_lid", 0);

    port->nodeinfo.mbps = mbps < UINT32_MAX ? (uint32_t)mbps : 0;
    port->nodeinfo.manager_lid = manager;
    port->nodeinfo.manages =
        manager && manager == (uint32_t)attribute_number(rdma->folder, "lid", 0) &&
        (uint32_t)attribute_number(rdma->folder, "cap_mask", 0) & CAPABILITY_IS_SM;
    port->nodeinfo.state = !strstr(attribute_read(rdma->folder, "state", text), "ACTIVE")
                               ? PORT_DOWN
                           : rdma->denied ? PORT_FORBIDDEN
                                          : PORT_USABLE;
}

/* EFA has no link layer of its own, and Omni-Path calls itself InfiniBand. */
static enum port_kind kind_read(const char *folder, const char *device_folder)
{
    char layer[ATTRIBUTE_BYTES];

    if (strstr(attribute_read(folder, "link_layer", layer), "Ethernet"))
        return PORT_ROCE;
    uint32_t vendor = (uint32_t)attribute_number(device_folder, "vendor", 0);

    return vendor == AMAZON_VENDOR                               ? PORT_EFA
           : vendor == INTEL_VENDOR || vendor == CORNELIS_VENDOR ? PORT_OMNIPATH
                                                                 : PORT_INFINIBAND;
}

static void rdma_port_add(struct port_list *list, const char *folder, const char *root)
{
    const char *device = strstr(folder + strlen(root), "/infiniband/") + strlen("/infiniband/");
    struct rdma_port rdma = { .folder = folder,
                              .number = strtol(strrchr(folder, '/') + 1, NULL, 10) };
    char path[PATH_MAX];

    snprintf(rdma.name, sizeof(rdma.name), "%.*s:%ld", (int)strcspn(device, "/"), device,
             rdma.number);
    rdma.denied = device_is_denied(rdma.name, root);
    snprintf(path, sizeof(path), "%s/../../device", folder);
    port_pci_read(path, rdma.pci);
    rdma.kind = kind_read(folder, path);
    if (rdma.kind == PORT_ROCE) {
        /* Older kernels give rxe the device of the interface that its `parent` names. */
        rdma.software = access(path, F_OK) < 0;
        snprintf(path, sizeof(path), "%s/../../parent", folder);
        rdma.software |= access(path, F_OK) == 0;
        interface_find(&rdma);
    }
    for (struct port *port = list->ports; port < list->ports + list->count; port++)
        if (port->nodeinfo.family != PORT_FABRIC && interface_is_on(&rdma, port, root))
            interface_mark(port, &rdma);
    if (rdma.kind != PORT_ROCE)
        fabric_port_add(list, &rdma);
}

static void slingshot_mark(struct port *port, const char *root)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/sys/class/net/%s/device/cxi", root, port->link_name);
    if (access(path, F_OK) == 0)
        port->nodeinfo.kind = PORT_SLINGSHOT;
}

void ports_add_rdma(struct port_list *list, const char *root)
{
    char pattern[PATH_MAX];
    glob_t found = { 0 };

    for (int i = 0; i < list->count; i++)
        slingshot_mark(&list->ports[i], root);
    snprintf(pattern, sizeof(pattern), "%s/sys/class/infiniband/*/ports/*", root);
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            rdma_port_add(list, found.gl_pathv[i], root);
    globfree(&found);
}
