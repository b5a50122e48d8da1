/*
 * One node's cores, GPUs and NICs, from the live system or from a saved hwloc XML file.
 * CPU and NUMA numbers are the operating system's throughout.
 */
#pragma once

#include <hwloc.h>
#include <stdbool.h>
#include <stdint.h>

#include "topo/gpu_id.h"
#include "util/error.h"

enum {
    PCI_PATH_BYTES = 256,
    NIC_NAME_BYTES = 64,
};

/* Where a PCI device is plugged in. */
struct pci_place {
    char bridges[PCI_PATH_BYTES]; /* from the host bridge down, each followed by '/' */
    hwloc_obj_t home;             /* the part of the machine it is local to; the root if unknown */
};

struct machine_gpu {
    struct gpu_id id; /* the UUID is not set for a whole GPU; gpu_visible_list() has it */
    struct pci_place place;
};

/* From the least to the most likely to be meant for a job's traffic. */
enum nic_kind {
    NIC_WIRELESS,
    NIC_PLAIN,
    NIC_ROCE,   /* Ethernet with an RDMA device */
    NIC_FABRIC, /* InfiniBand, Omni-Path, Slingshot, EFA */
};

struct machine_nic {
    char pci[PCI_ADDRESS_BYTES];
    enum nic_kind kind;
    struct pci_place place;

    /* Only of a saved machine. A live one has its ports: see ports.h. */
    char name[NIC_NAME_BYTES]; /* its interface, else its RDMA device, else empty */
    int link_mbps;             /* of the PCI link, which bounds the port's speed; 0 if unknown */
};

struct machine {
    hwloc_topology_t topology;    /* includes the CPUs that this process may not use */
    hwloc_const_cpuset_t allowed; /* by this process's cgroup, or as the file says */
    struct machine_gpu *gpus;     /* in PCI order; at most GPU_MAX */
    struct machine_nic *nics;     /* in PCI order */
    int gpu_count;
    int nic_count;
    bool hybrid; /* it has fast cores and slow ones */
};

/* These two change hwloc's environment variables while they run: call them before any thread. */
int machine_discover(struct machine *machine, struct error *error);
int machine_load_xml(struct machine *machine, const char *path, struct error *error);

/* Accepts a zeroed machine, and one whose loading failed. */
void machine_destroy(struct machine *machine);

/* The index of the device with this PCI address, or -1. A GPU partition finds its whole GPU. */
int machine_find_gpu(const struct machine *machine, const char *pci);
int machine_find_nic(const struct machine *machine, const char *pci);

/* HIP shows each partition of an AMD GPU as a GPU. Adds the partitions in `visible`, a result of
 * gpu_visible_list(), to the machine in place of their whole GPU, which changes the GPUs'
 * indexes. */
int machine_add_partitions(struct machine *machine, const struct gpu_id *visible, int count,
                           struct error *error);

/* The index of a GPU of gpu_visible_list(), or -1. */
int machine_find_visible(const struct machine *machine, const struct gpu_id *visible);

/* The kind of the core that has these CPUs, from 0 for the slowest. 0 unless the machine is hybrid.
 */
int machine_core_kind(const struct machine *machine, hwloc_const_cpuset_t cpus);

/* How many PCI bridges, the host bridge included, are above both devices. */
int pci_shared_bridges(const struct pci_place *a, const struct pci_place *b);

/* Whether the NIC is behind a GPU's PCI switch, on a machine where every GPU has such a NIC. */
bool machine_nic_is_by_gpu(const struct machine *machine, const char *pci);

/*
 * The NICs of a saved machine that would be rails: those of the best kind that have a fast PCI
 * link. Writes up to `capacity` indexes into machine->nics and returns how many it wrote.
 */
int machine_likely_rails(const struct machine *machine, int *nics, int capacity);
