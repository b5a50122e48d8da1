/* Private to the machine*.c files: turns PCI functions, read from sysfs or from an hwloc topology,
 * into the machine's lists of GPUs and NICs. */
#pragma once

#include <stdbool.h>

#include "topo/machine.h"

struct pci_function {
    char address[PCI_ADDRESS_BYTES];
    unsigned class_id; /* class and subclass, as in 0x0302 */
    unsigned vendor_id;
    unsigned device_id;
    int link_mbps;
    char interface[NIC_NAME_BYTES];
    char rdma_device[NIC_NAME_BYTES];
    struct pci_place place;
};

bool pci_class_is_nic(unsigned class_id);
bool pci_class_may_be_gpu(unsigned class_id);

/* Keeps the function if it is a GPU or a NIC. Fails only for lack of memory. */
int machine_add_function(struct machine *machine, const struct pci_function *function,
                         struct error *error);

/* Adds the devices that the machine's hwloc topology describes. */
int machine_add_topology_devices(struct machine *machine, struct error *error);

/* Adds the devices of the sysfs under `root`, which is "" for the live node. */
int machine_add_sysfs_devices(struct machine *machine, const char *root, struct error *error);
