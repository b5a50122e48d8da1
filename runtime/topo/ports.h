/* Discovers a node's network ports, from which rails are later matched. A port here is one address
 * of an interface, or one port of an RDMA fabric; it is not a TCP port. */
#pragma once

#include <net/if.h>
#include <sys/socket.h>

#include "config/rail_filter.h"
#include "topo/gpu_id.h"

enum {
    RDMA_NAME_BYTES = 72
};

struct port {
    struct nodeinfo_port nodeinfo; /* without its strings, which follow */
    char name[RDMA_NAME_BYTES];
    char rdma[RDMA_NAME_BYTES]; /* "mlx5_0:1" */
    char pci[PCI_ADDRESS_BYTES];
    char link_name[RDMA_NAME_BYTES]; /* the interface under its VLANs and macvlans */
};

struct port_list {
    int count;
    uint64_t matched_terms;
    struct port ports[MAX_PORTS];
};

int ports_discover(struct port_list *list, struct error *error);

/* The source address that the kernel gives an unbound socket that connects to `peer`. False if
 * there is no route. Nothing is sent. */
bool source_address_find(const struct sockaddr *peer, socklen_t peer_bytes, struct address *source);

/* Adds the ports under `root`/sys/class/infiniband, and notes them on their interfaces. */
void ports_add_rdma(struct port_list *list, const char *root);

/* Numbers the physical links, and marks ports PORT_SHARES_SUBNET if another link shares their
 * subnet. */
void ports_relate(struct port_list *list);

void ports_filter(struct port_list *list, const struct rail_filter *filter);

/* Appends a port that is zeroed but for its name. NULL if the list is full. */
struct port *port_add(struct port_list *list, const char *name);

/* The PCI function behind a device's folder in sysfs; empty if there is none. */
void port_pci_read(const char *device_folder, char pci[PCI_ADDRESS_BYTES]);
