/* Reads PCI functions out of an hwloc topology that was loaded with its I/O objects. */
#include <stdio.h>

#include "topo/machine_devices.h"

enum {
    MBPS_PER_GBYTE = 8000,
    MAX_LINK_GBYTES = 100000,
};

/* Some XML files attach devices to a cache. Nearness goes by NUMA node, as on a live machine. */
static hwloc_obj_t home_of(hwloc_obj_t attached)
{
    for (hwloc_obj_t object = attached; object; object = object->parent)
        if (object->memory_arity > 0 || object->type == HWLOC_OBJ_PACKAGE)
            return object;
    return attached;
}

static void describe_place(hwloc_topology_t topology, hwloc_obj_t device, struct pci_place *place)
{
    hwloc_obj_t above = hwloc_get_non_io_ancestor_obj(topology, device);
    size_t used = 0;

    place->home = home_of(above);
    while (above != device->parent && used < sizeof(place->bridges)) {
        hwloc_obj_t bridge = device->parent;

        while (bridge->parent != above)
            bridge = bridge->parent;
        used += snprintf(place->bridges + used, sizeof(place->bridges) - used, "%u.%u/",
                         (unsigned)bridge->type, bridge->logical_index);
        above = bridge;
    }
}

static void describe_os_device(hwloc_obj_t device, struct pci_function *function)
{
    const char *name = device->name ? device->name : "";

    if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK && !function->interface[0])
        snprintf(function->interface, NIC_NAME_BYTES, "%s", name);
    if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS && !function->rdma_device[0])
        snprintf(function->rdma_device, NIC_NAME_BYTES, "%s", name);
}

int machine_add_topology_devices(struct machine *machine, struct error *error)
{
    hwloc_obj_t device = NULL;

    while ((device = hwloc_get_next_pcidev(machine->topology, device))) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
        struct pci_function function = {
            .class_id = pci->class_id,
            .vendor_id = pci->vendor_id,
            .device_id = pci->device_id,
        };

        snprintf(function.address, PCI_ADDRESS_BYTES, "%04x:%02x:%02x.%x", pci->domain, pci->bus,
                 pci->dev, pci->func);
        if (pci->linkspeed > 0 && pci->linkspeed < MAX_LINK_GBYTES)
            function.link_mbps = (int)(pci->linkspeed * MBPS_PER_GBYTE);
        describe_place(machine->topology, device, &function.place);
        for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling)
            if (child->type == HWLOC_OBJ_OS_DEVICE)
                describe_os_device(child, &function);
        if (machine_add_function(machine, &function, error) < 0)
            return -1;
    }
    return 0;
}
