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

static long number_read(const char *folder, const char *file, int base)
{
    char text[64];

    machine_file_read(text, sizeof(text), "%s/%s", folder, file);
    return strtol(text, NULL, base);
}

static bool gid_table_names(const struct rdma_port *rdma, const char *interface)
{
    char text[IF_NAMESIZE + 1];

    machine_file_read(text, sizeof(text), "%s/gid_attrs/ndevs/0", rdma->folder);
    text[strcspn(text, "\n")] = '\0';
    return !strcmp(text, interface);
}

static bool interface_is_on(const struct rdma_port *rdma, const struct port *port, const char *root)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s/sys/class/net/%s", root, port->link_name);
    return gid_table_names(rdma, port->link_name) ||
           (rdma->pci[0] && !strcmp(rdma->pci, port->pci) &&
            number_read(folder, "dev_port", 10) == rdma->number - 1);
}

static void fabric_port_add(struct port_list *list, const struct rdma_port *rdma, int kind)
{
    struct port *port = port_add(list, rdma->name);
    char text[64];

    if (!port)
        return;
    memcpy(port->rdma, rdma->name, sizeof(port->rdma));
    memcpy(port->pci, rdma->pci, sizeof(port->pci));
    port->nodeinfo.family = PORT_FABRIC;
    port->nodeinfo.kind = (uint8_t)kind;
    port->nodeinfo.prefix = GID_PREFIX_BITS;
    machine_file_read(text, sizeof(text), "%s/gids/0", rdma->folder);
    text[strcspn(text, "\n")] = '\0';
    inet_pton(AF_INET6, text, port->nodeinfo.address.bytes);
    machine_file_read(text, sizeof(text), "%s/rate", rdma->folder);
    double mbps = strtod(text, NULL) * 1000;

    port->nodeinfo.mbps = mbps > 0 && mbps < UINT32_MAX ? (uint32_t)mbps : 0;
    machine_file_read(text, sizeof(text), "%s/state", rdma->folder);
    port->nodeinfo.state = strstr(text, "ACTIVE") ? PORT_USABLE : PORT_DOWN;
}

static void rdma_port_add(struct port_list *list, const char *folder, const char *root)
{
    const char *device = strstr(folder + strlen(root), "/infiniband/") + strlen("/infiniband/");
    struct rdma_port rdma = { .folder = folder,
                              .number = strtol(strrchr(folder, '/') + 1, NULL, 10) };
    char path[PATH_MAX], layer[32];

    snprintf(rdma.name, sizeof(rdma.name), "%.*s:%ld", (int)strcspn(device, "/"), device,
             rdma.number);
    snprintf(path, sizeof(path), "%s/../../device", folder);
    port_pci_read(path, rdma.pci);
    machine_file_read(layer, sizeof(layer), "%s/link_layer", folder);
    bool ethernet = strstr(layer, "Ethernet");

    for (int i = 0; i < list->count; i++) {
        struct port *port = &list->ports[i];

        if (port->nodeinfo.family != PORT_FABRIC && interface_is_on(&rdma, port, root)) {
            memcpy(port->rdma, rdma.name, sizeof(port->rdma));
            port->nodeinfo.kind = ethernet ? PORT_ROCE : PORT_INFINIBAND;
        }
    }
    if (!ethernet)
        fabric_port_add(list, &rdma,
                        number_read(path, "vendor", 16) == AMAZON_VENDOR ? PORT_EFA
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
