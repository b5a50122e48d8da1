/* Packs a node's placement and ports into its node info. */
#include "plan/nodeinfo_build.h"

#include <stdio.h>
#include <stdlib.h>

#include "util/bits.h"

static nodeinfo_text bitmap_text(struct nodeinfo_draft *draft, hwloc_const_bitmap_t set)
{
    char *list = NULL;
    nodeinfo_text text =
        hwloc_bitmap_list_asprintf(&list, set) > 0 ? nodeinfo_draft_text(draft, list) : 0;

    free(list);
    return text;
}

static nodeinfo_text gpus_text(struct nodeinfo_draft *draft, const struct machine *machine,
                               uint64_t gpus)
{
    char list[GPU_MAX * PCI_ADDRESS_BYTES + 1] = "";

    for (int used = 0; gpus; gpus &= gpus - 1)
        used += snprintf(list + used, sizeof(list) - used, "%s%s", used ? "," : "",
                         machine->gpus[bits_first(gpus)].id.pci);
    return nodeinfo_draft_text(draft, list);
}

static void task_add(struct nodeinfo_draft *draft, const struct nodeinfo_facts *facts, int local)
{
    struct nodeinfo_rank task = { .rank = facts->ranks[local] };

    if (facts->placement && facts->ports) {
        const struct task_placement *placed = &facts->placement->tasks[local];

        task.cpus = bitmap_text(draft, placed->cpus);
        task.numa = bitmap_text(draft, placed->numa);
        task.gpus = gpus_text(draft, facts->machine, placed->gpus);
        for (int i = 0; i < facts->ports->count && draft->nodeinfo; i++)
            nodeinfo_distances(draft->nodeinfo)[local * facts->ports->count + i] =
                placement_nic_distance(facts->machine, placed, facts->ports->ports[i].pci);
    }
    if (draft->nodeinfo)
        nodeinfo_ranks(draft->nodeinfo)[local] = task;
}

static void port_copy(struct nodeinfo_draft *draft, const struct nodeinfo_facts *facts, int index)
{
    const struct port *port = &facts->ports->ports[index];
    struct nodeinfo_port copy = port->nodeinfo;

    if (facts->machine && machine_nic_is_by_gpu(facts->machine, port->pci))
        copy.flags |= PORT_BY_GPU;
    copy.name = nodeinfo_draft_text(draft, port->name);
    copy.rdma = nodeinfo_draft_text(draft, port->rdma);
    copy.pci = nodeinfo_draft_text(draft, port->pci);
    if (draft->nodeinfo)
        nodeinfo_ports(draft->nodeinfo)[index] = copy;
}

static uint32_t cpus_count(const struct placement *placement)
{
    hwloc_bitmap_t all = hwloc_bitmap_alloc();

    for (int i = 0; all && i < placement->task_count; i++)
        hwloc_bitmap_or(all, all, placement->tasks[i].cpus);
    uint32_t count = all ? hwloc_bitmap_weight(all) : 0;

    hwloc_bitmap_free(all);
    return count;
}

struct nodeinfo *nodeinfo_build(const struct nodeinfo_facts *facts)
{
    int port_count = facts->ports ? facts->ports->count : 0;
    struct nodeinfo_draft draft;

    nodeinfo_draft_begin(&draft, facts->name, facts->rank_count, port_count);
    for (int i = 0; i < facts->rank_count; i++)
        task_add(&draft, facts, i);
    for (int i = 0; i < port_count; i++)
        port_copy(&draft, facts, i);
    nodeinfo_text warning = nodeinfo_draft_text(&draft, facts->warning ? facts->warning : "");
    nodeinfo_text problem = nodeinfo_draft_text(&draft, facts->problem ? facts->problem : "");
    struct nodeinfo *nodeinfo = nodeinfo_draft_end(&draft);

    if (nodeinfo) {
        nodeinfo->warning = warning;
        nodeinfo->problem = problem;
        nodeinfo->cpus = facts->placement ? cpus_count(facts->placement) : 0;
        nodeinfo->matched_terms = facts->ports ? facts->ports->matched_terms : 0;
    }
    return nodeinfo;
}
