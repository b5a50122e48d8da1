/* Tells GPUs and NICs from other PCI functions, and keeps them in PCI order. */
#include "topo/machine_devices.h"

#include <stdlib.h>
#include <string.h>

enum {
    BASE_CLASS_NETWORK = 0x02,
    BASE_CLASS_DISPLAY = 0x03,
    CLASS_INFINIBAND = 0x0207,
    CLASS_FABRIC = 0x0208,
    CLASS_SERIAL_INFINIBAND = 0x0c06,
    CLASS_ACCELERATOR = 0x1200,
};

enum {
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    VENDOR_HPE = 0x1590,
    VENDOR_CRAY = 0x17db,
    VENDOR_AMAZON = 0x1d0f,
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
    return function->rdma_device[0] ? NIC_ROCE : NIC_PLAIN;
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

/* A NIC without a name has no driver or belongs to a guest, so any named one comes first. */
static int nic_standing(const struct machine_nic *nic)
{
    return (int)nic->kind + (nic->name[0] ? NIC_FABRIC + 1 : 0);
}

int machine_likely_rails(const struct machine *machine, int *nics, int capacity)
{
    int best = 0, fastest_mbps = 0, count = 0;

    for (int i = 0; i < machine->nic_count; i++)
        if (nic_standing(&machine->nics[i]) > best)
            best = nic_standing(&machine->nics[i]);
    for (int i = 0; i < machine->nic_count; i++)
        if (nic_standing(&machine->nics[i]) == best && machine->nics[i].link_mbps > fastest_mbps)
            fastest_mbps = machine->nics[i].link_mbps;
    for (int i = 0; i < machine->nic_count && count < capacity; i++) {
        const struct machine_nic *nic = &machine->nics[i];
        bool slow = nic->kind == NIC_PLAIN && nic->link_mbps < fastest_mbps / 2;

        if (nic_standing(nic) == best && !slow)
            nics[count++] = i;
    }
    return count;
}
