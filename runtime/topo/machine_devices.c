/* Tells GPUs and NICs from other PCI functions, and keeps them in PCI order. */
#include "topo/machine_devices.h"

#include <stdlib.h>
#include <string.h>

enum {
    BASE_CLASS_NETWORK = 0x02,
    BASE_CLASS_DISPLAY = 0x03,
    CLASS_INFINIBAND = 0x0207,
    CLASS_FABRIC = 0x0208,
    CLASS_OTHER_NETWORK = 0x0280,
    CLASS_SERIAL_INFINIBAND = 0x0c06,
    CLASS_ACCELERATOR = 0x1200,
};

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_HPE = 0x1590,
    VENDOR_CRAY = 0x17db,
    VENDOR_AMAZON = 0x1d0f,
    VENDOR_MELLANOX = 0x15b3,
};

enum {
    DEVICE_SLINGSHOT_400 = 0x0371,
    DEVICE_RAGE_XL = 0x4752,
    DEVICE_ES1000 = 0x515e,
    DEVICE_FAMILY_EFA = 0xefa0,
};

bool pci_class_is_nic(unsigned class_id)
{
    return class_id >> 8 == BASE_CLASS_NETWORK || class_id == CLASS_SERIAL_INFINIBAND;
}

bool pci_class_may_be_gpu(unsigned class_id)
{
    return class_id >> 8 == BASE_CLASS_DISPLAY || class_id == CLASS_ACCELERATOR;
}

static bool is_gpu(const struct pci_function *function)
{
    /* Most console chips come from other vendors; these two carry AMD's ID. */
    bool console = function->device_id == DEVICE_RAGE_XL || function->device_id == DEVICE_ES1000;

    return pci_class_may_be_gpu(function->class_id) &&
           (function->vendor_id == VENDOR_NVIDIA ||
            (function->vendor_id == VENDOR_AMD && !console));
}

static enum nic_kind nic_kind_of(const struct pci_function *function)
{
    unsigned class_id = function->class_id, vendor = function->vendor_id;

    if (class_id == CLASS_INFINIBAND || class_id == CLASS_FABRIC ||
        class_id == CLASS_SERIAL_INFINIBAND)
        return NIC_FABRIC;
    /* Slingshot and EFA call themselves Ethernet. */
    if (vendor == VENDOR_CRAY ||
        (vendor == VENDOR_HPE && function->device_id == DEVICE_SLINGSHOT_400) ||
        (vendor == VENDOR_AMAZON && (function->device_id & ~0xfU) == DEVICE_FAMILY_EFA))
        return NIC_FABRIC;
    if (function->rdma_device[0])
        return NIC_ROCE;
    /* Wi-Fi has no class of its own. It shares this one with a few old RDMA adapters. */
    return class_id == CLASS_OTHER_NETWORK && vendor != VENDOR_MELLANOX ? NIC_WIRELESS : NIC_PLAIN;
}

/* Only the domain varies in width, so the longer address is the higher one. */
static bool pci_precedes(const char *a, const char *b)
{
    return strlen(a) != strlen(b) ? strlen(a) < strlen(b) : strcmp(a, b) < 0;
}

static int gpu_compare(const void *first, const void *second)
{
    const struct gpu_id *a = &((const struct machine_gpu *)first)->id;
    const struct gpu_id *b = &((const struct machine_gpu *)second)->id;

    if (strcmp(a->pci, b->pci) != 0)
        return pci_precedes(a->pci, b->pci) ? -1 : 1;
    return (a->render_minor > b->render_minor) - (a->render_minor < b->render_minor);
}

static int gpu_insert(struct machine *machine, struct machine_gpu gpu)
{
    struct machine_gpu *gpus = reallocarray(machine->gpus, machine->gpu_count + 1, sizeof(*gpus));

    if (!gpus)
        return -1;
    gpus[machine->gpu_count] = gpu;
    qsort(gpus, machine->gpu_count + 1, sizeof(*gpus), gpu_compare);
    machine->gpus = gpus;
    if (machine->gpu_count < GPU_MAX)
        machine->gpu_count++;
    return 0;
}

static int add_gpu(struct machine *machine, const struct pci_function *function)
{
    struct machine_gpu gpu = { .place = function->place };

    gpu.id.vendor = function->vendor_id == VENDOR_NVIDIA ? GPU_NVIDIA : GPU_AMD;
    memcpy(gpu.id.pci, function->address, PCI_ADDRESS_BYTES);
    return gpu_insert(machine, gpu);
}

static int add_nic(struct machine *machine, const struct pci_function *function)
{
    struct machine_nic *nics = reallocarray(machine->nics, machine->nic_count + 1, sizeof(*nics));
    const char *name = function->interface[0] ? function->interface : function->rdma_device;
    int at = machine->nic_count;

    if (!nics)
        return -1;
    for (; at > 0 && pci_precedes(function->address, nics[at - 1].pci); at--)
        nics[at] = nics[at - 1];
    nics[at].kind = nic_kind_of(function);
    nics[at].link_mbps = function->link_mbps;
    nics[at].place = function->place;
    memcpy(nics[at].pci, function->address, PCI_ADDRESS_BYTES);
    memcpy(nics[at].name, name, NIC_NAME_BYTES);
    machine->nics = nics;
    machine->nic_count++;
    return 0;
}

int machine_add_function(struct machine *machine, const struct pci_function *function,
                         struct error *error)
{
    if ((is_gpu(function) && add_gpu(machine, function) < 0) ||
        (pci_class_is_nic(function->class_id) && add_nic(machine, function) < 0))
        return error_set(error, "out of memory while listing PCI devices");
    return 0;
}

int machine_find_gpu(const struct machine *machine, const char *pci)
{
    size_t up_to_function = strcspn(pci, ".") + 1;
    int same_device = -1;

    for (int gpu = machine->gpu_count - 1; gpu >= 0; gpu--) {
        if (strcmp(machine->gpus[gpu].id.pci, pci) == 0)
            return gpu;
        /* AMD's driver gives a GPU's partitions made-up function numbers. */
        if (strncmp(machine->gpus[gpu].id.pci, pci, up_to_function) == 0)
            same_device = gpu;
    }
    return same_device;
}

static int partition_find(const struct machine *machine, const struct gpu_id *visible)
{
    for (int gpu = 0; gpu < machine->gpu_count && visible->render_minor; gpu++)
        if (machine->gpus[gpu].id.render_minor == visible->render_minor)
            return gpu;
    return -1;
}

int machine_find_visible(const struct machine *machine, const struct gpu_id *visible)
{
    int gpu = partition_find(machine, visible);

    return gpu >= 0 ? gpu : machine_find_gpu(machine, visible->pci);
}

int machine_add_partitions(struct machine *machine, const struct gpu_id *visible, int count,
                           struct error *error)
{
    for (const struct gpu_id *id = visible; id < visible + count; id++) {
        int whole = machine_find_gpu(machine, id->pci);

        if (!id->render_minor || whole < 0 || partition_find(machine, id) >= 0)
            continue;
        struct machine_gpu partition = { *id, machine->gpus[whole].place };

        /* The first one replaces the whole GPU. */
        if (!machine->gpus[whole].id.render_minor)
            machine->gpus[whole] = machine->gpus[--machine->gpu_count];
        if (gpu_insert(machine, partition) < 0)
            return error_set(error, "out of memory while listing GPUs");
    }
    return 0;
}

int machine_find_nic(const struct machine *machine, const char *pci)
{
    for (int nic = 0; nic < machine->nic_count; nic++)
        if (strcmp(machine->nics[nic].pci, pci) == 0)
            return nic;
    return -1;
}

int pci_shared_bridges(const struct pci_place *a, const struct pci_place *b)
{
    int count = 0;

    /* A virtual machine may put the devices of all its NUMA nodes on one bus. */
    for (int i = 0; a->home == b->home && a->bridges[i] && a->bridges[i] == b->bridges[i]; i++)
        count += a->bridges[i] == '/';
    return count;
}

bool machine_nic_is_by_gpu(const struct machine *machine, const char *pci)
{
    int own = machine_find_nic(machine, pci);
    bool by_any = false;

    for (int gpu = 0; gpu < machine->gpu_count && own >= 0; gpu++) {
        const struct pci_place *place = &machine->gpus[gpu].place;
        int nic = 0;

        while (nic < machine->nic_count && pci_shared_bridges(place, &machine->nics[nic].place) < 2)
            nic++;
        if (nic == machine->nic_count)
            return false;
        by_any |= pci_shared_bridges(place, &machine->nics[own].place) >= 2;
    }
    return by_any;
}

static bool link_is_under(const struct machine_nic *nic, int mbps)
{
    return (nic->link_mbps > 0 || nic->kind == NIC_PLAIN) && nic->link_mbps < mbps;
}

/* 0 for no rail. A NIC without a name has no driver or belongs to a guest, so any named one comes
 * first. An RDMA NIC on a far narrower link than the others is there to manage something. */
static int nic_standing(const struct machine_nic *nic, int fastest_rdma_mbps)
{
    if (nic->kind == NIC_WIRELESS ||
        (nic->kind > NIC_PLAIN && link_is_under(nic, fastest_rdma_mbps / 4)))
        return 0;
    return (int)nic->kind + (nic->name[0] ? NIC_FABRIC : 0);
}

int machine_likely_rails(const struct machine *machine, int *nics, int capacity)
{
    const struct machine_nic *nic, *end = machine->nics ? machine->nics + machine->nic_count : NULL;
    int best = 1, rdma_mbps = 0, best_mbps = 0, count = 0;

    for (nic = machine->nics; nic < end; nic++)
        if (nic->kind > NIC_PLAIN && nic->name[0] && nic->link_mbps > rdma_mbps)
            rdma_mbps = nic->link_mbps;
    for (nic = machine->nics; nic < end; nic++)
        if (nic_standing(nic, rdma_mbps) > best)
            best = nic_standing(nic, rdma_mbps);
    for (nic = machine->nics; nic < end; nic++)
        if (nic_standing(nic, rdma_mbps) == best && nic->link_mbps > best_mbps)
            best_mbps = nic->link_mbps;
    for (nic = machine->nics; nic < end && count < capacity; nic++)
        if (nic_standing(nic, rdma_mbps) == best && !link_is_under(nic, best_mbps / 2))
            nics[count++] = (int)(nic - machine->nics);
    return count;
}
