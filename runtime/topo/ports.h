/* A node's network ports: each address of each interface, and each port of an RDMA fabric. */
#pragma once

#include <net/if.h>
#include <sys/socket.h>

#include "proto/nodeinfo.h"
#include "topo/gpu_id.h"

enum {
    RDMA_NAME_BYTES = 72
};

struct port {
    struct nodeinfo_port nodeinfo; /* without its texts */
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

/* The address that the kernel gives a socket that dials `peer` without binding one. False if it has
 * no route. Nothing is sent. */
bool source_address_find(const struct sockaddr *peer, socklen_t peer_bytes, struct address *source);

/* Adds the ports under `root`/sys/class/infiniband, and notes them on their interfaces. */
void ports_add_rdma(struct port_list *list, const char *root);

/* Numbers the physical links, and marks those that share a subnet. */
void ports_relate(struct port_list *list);

void ports_filter(struct port_list *list, const struct rail_filter *filter);

/* Zeroed, or NULL if the list is full. */
struct port *port_add(struct port_list *list, const char *name);

/* The PCI function behind a device's folder in sysfs; empty if there is none. */
void port_pci_read(const char *device_folder, char pci[PCI_ADDRESS_BYTES]);
