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
    AMAZON_VENDOR = 0x1d0f
};

struct rdma_port {
    const char *folder; /* .../infiniband/DEVICE/ports/NUMBER */
    char name[RDMA_NAME_BYTES];
    char pci[PCI_ADDRESS_BYTES];
    long number;
};

static bool interface_is_on(const struct rdma_port *rdma, const struct port *port, const char *root)
{
    char folder[PATH_MAX], text[ATTRIBUTE_BYTES];

    snprintf(folder, sizeof(folder), "%s/sys/class/net/%s", root, port->link_name);
    return !strcmp(attribute_read(rdma->folder, "gid_attrs/ndevs/0", text), port->link_name) ||
           (rdma->pci[0] && !strcmp(rdma->pci, port->pci) &&
            (long)attribute_number(folder, "dev_port", 0) == rdma->number - 1);
}

static void fabric_port_add(struct port_list *list, const struct rdma_port *rdma, int kind)
{
    struct port *port = port_add(list, rdma->name);
    char text[ATTRIBUTE_BYTES];

    if (!port)
        return;
    memcpy(port->rdma, rdma->name, sizeof(port->rdma));
    memcpy(port->pci, rdma->pci, sizeof(port->pci));
    port->nodeinfo.family = PORT_FABRIC;
    port->nodeinfo.kind = (uint8_t)kind;
    port->nodeinfo.prefix = GID_PREFIX_BITS;
    inet_pton(AF_INET6, attribute_read(rdma->folder, "gids/0", text), port->nodeinfo.address.bytes);
    double mbps = attribute_number(rdma->folder, "rate", 0) * 1000;

    port->nodeinfo.mbps = mbps < UINT32_MAX ? (uint32_t)mbps : 0;
    port->nodeinfo.state =
        strstr(attribute_read(rdma->folder, "state", text), "ACTIVE") ? PORT_USABLE : PORT_DOWN;
}

static void rdma_port_add(struct port_list *list, const char *folder, const char *root)
{
    const char *device = strstr(folder + strlen(root), "/infiniband/") + strlen("/infiniband/");
    struct rdma_port rdma = { .folder = folder,
                              .number = strtol(strrchr(folder, '/') + 1, NULL, 10) };
    char path[PATH_MAX], layer[ATTRIBUTE_BYTES];

    snprintf(rdma.name, sizeof(rdma.name), "%.*s:%ld", (int)strcspn(device, "/"), device,
             rdma.number);
    snprintf(path, sizeof(path), "%s/../../device", folder);
    port_pci_read(path, rdma.pci);
    bool ethernet = strstr(attribute_read(folder, "link_layer", layer), "Ethernet");

    for (int i = 0; i < list->count; i++) {
        struct port *port = &list->ports[i];

        if (port->nodeinfo.family != PORT_FABRIC && interface_is_on(&rdma, port, root)) {
            memcpy(port->rdma, rdma.name, sizeof(port->rdma));
            port->nodeinfo.kind = ethernet ? PORT_ROCE : PORT_INFINIBAND;
        }
    }
    if (!ethernet)
        fabric_port_add(list, &rdma,
                        attribute_number(path, "vendor", 0) == AMAZON_VENDOR ? PORT_EFA
                                                                             : PORT_INFINIBAND);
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
