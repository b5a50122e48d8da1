/* Measures how near GPUs and NICs are to CPUs and to each other, by PCI bridge, NUMA node and
 * package. */
#include "placement/placement_parts.h"

/* Values below DISTANCE_HOST_BRIDGE count the further bridges that a NIC shares with a GPU. */
enum {
    DISTANCE_HOST_BRIDGE = PCI_PATH_BYTES / 2,
    DISTANCE_GPU_NUMA,
    DISTANCE_CPU_NUMA,
    DISTANCE_GPU_PACKAGE,
    DISTANCE_CPU_PACKAGE,
    DISTANCE_ANYWHERE,
};

enum proximity proximity_of(hwloc_obj_t home, hwloc_const_cpuset_t cpus)
{
    if (home->parent && hwloc_bitmap_intersects(home->cpuset, cpus))
        return PROXIMITY_NUMA;
    for (; home; home = home->parent)
        if (home->type == HWLOC_OBJ_PACKAGE && hwloc_bitmap_intersects(home->cpuset, cpus))
            return PROXIMITY_PACKAGE;
    return PROXIMITY_ANYWHERE;
}

uint64_t gpus_nearest(const struct machine *machine, uint64_t gpus, hwloc_const_cpuset_t cpus)
{
    uint64_t at[PROXIMITY_ANYWHERE + 1] = { 0 };

    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (gpus & bit(gpu))
            at[proximity_of(machine->gpus[gpu].place.home, cpus)] |= bit(gpu);
    if (at[PROXIMITY_NUMA])
        return at[PROXIMITY_NUMA];
    return at[PROXIMITY_PACKAGE] ? at[PROXIMITY_PACKAGE] : at[PROXIMITY_ANYWHERE];
}

static int gpu_distance(const struct pci_place *gpu, const struct pci_place *nic)
{
    static const int by_proximity[] = { DISTANCE_GPU_NUMA, DISTANCE_GPU_PACKAGE,
                                        DISTANCE_ANYWHERE };
    int shared = pci_shared_bridges(gpu, nic);

    if (shared > 0)
        return DISTANCE_HOST_BRIDGE + 1 - shared;
    if (!gpu->home->parent)
        return DISTANCE_ANYWHERE;
    return by_proximity[proximity_of(nic->home, gpu->home->cpuset)];
}

static int nearest_of_kind(const struct machine *machine, const struct pci_place *gpu,
                           enum nic_kind kind)
{
    int nearest = DISTANCE_ANYWHERE;

    for (int nic = 0; nic < machine->nic_count; nic++) {
        if (machine->nics[nic].kind != kind)
            continue;
        int distance = gpu_distance(gpu, &machine->nics[nic].place);
        if (distance < nearest)
            nearest = distance;
    }
    return nearest;
}

/* Each GPU's own NICs get one common distance, or only the best-placed GPU would be served. */
static int gpus_distance(const struct machine *machine, uint64_t gpus,
                         const struct machine_nic *nic)
{
    int plain = DISTANCE_ANYWHERE, common = DISTANCE_ANYWHERE;
    bool serves_a_gpu = false;

    for (; gpus; gpus &= gpus - 1) {
        const struct pci_place *gpu = &machine->gpus[bits_first(gpus)].place;
        int distance = gpu_distance(gpu, &nic->place);
        int nearest = nearest_of_kind(machine, gpu, nic->kind);

        serves_a_gpu |= distance == nearest && distance < DISTANCE_ANYWHERE;
        plain = distance < plain ? distance : plain;
        common = nearest < common ? nearest : common;
    }
    return serves_a_gpu ? common : plain;
}

uint8_t placement_nic_distance(const struct machine *machine, const struct task_placement *task,
                               const char *pci)
{
    static const int by_proximity[] = { DISTANCE_CPU_NUMA, DISTANCE_CPU_PACKAGE,
                                        DISTANCE_ANYWHERE };
    int nic = machine_find_nic(machine, pci);

    if (nic < 0)
        return DISTANCE_ANYWHERE;
    int from_gpus = gpus_distance(machine, task->gpus, &machine->nics[nic]);
    int from_cpus = by_proximity[proximity_of(machine->nics[nic].place.home, task->cpus)];
    return from_gpus < from_cpus ? from_gpus : from_cpus;
}
