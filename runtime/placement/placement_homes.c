/*
 * Decides which domains each task prefers. Tasks whose GPUs are local to the same domains, and
 * likewise all tasks without GPUs, are laid over those domains in equal blocks in rank order. What
 * a task's block mostly covers is its home, which keeps it on as few NUMA nodes as possible.
 */
#include <string.h>

#include "placement/placement_parts.h"

/* The tasks that have one of `gpus`, which share a home; with no GPUs, the tasks that have none. */
struct neighbours {
    uint64_t gpus;
    hwloc_obj_t home;
    enum proximity reach; /* of the domains nearest to `home` */
    int64_t task_count;
    int64_t slot_count;
};

static bool is_neighbour(const struct neighbours *neighbours, const struct task_placement *task)
{
    return neighbours->gpus ? (task->gpus & neighbours->gpus) != 0 : task->gpus == 0;
}

static bool is_within_reach(const struct neighbours *neighbours, const struct domain *domain)
{
    return proximity_of(neighbours->home, domain->cpus) == neighbours->reach;
}

static void neighbours_measure(struct neighbours *neighbours, const struct slots *slots,
                               const struct placement *placement)
{
    neighbours->reach = PROXIMITY_ANYWHERE;
    for (int d = 0; d < slots->domain_count; d++) {
        enum proximity proximity = proximity_of(neighbours->home, slots->domains[d].cpus);

        if (proximity < neighbours->reach)
            neighbours->reach = proximity;
    }
    for (int d = 0; d < slots->domain_count; d++)
        if (is_within_reach(neighbours, &slots->domains[d]))
            neighbours->slot_count += slots->domains[d].slot_count;
    for (int task = 0; task < placement->task_count; task++)
        neighbours->task_count += is_neighbour(neighbours, &placement->tasks[task]);
}

static void prefer(uint8_t *preference, enum preference level)
{
    if (level < *preference)
        *preference = level;
}

static bool holds_middle(int64_t start, int64_t length, int64_t other_start, int64_t other_length)
{
    int64_t twice_middle = 2 * other_start + other_length;

    return 2 * start <= twice_middle && twice_middle < 2 * (start + length);
}

/* Positions are in slots times tasks, so that blocks and domains both have whole lengths. */
static void rank_for_block(const struct neighbours *neighbours, const struct slots *slots,
                           int block, uint8_t *preferences)
{
    int64_t block_length = neighbours->slot_count, block_start = block * block_length, start = 0;

    for (int d = 0; d < slots->domain_count; d++) {
        if (!is_within_reach(neighbours, &slots->domains[d]))
            continue;
        int64_t length = slots->domains[d].slot_count * neighbours->task_count;

        if (holds_middle(start, length, block_start, block_length) ||
            holds_middle(block_start, block_length, start, length)) {
            prefer(&preferences[d], neighbours->gpus ? PREFER_GPU_HOME : PREFER_HOME);
            for (int other = 0; other < slots->domain_count; other++)
                if (proximity_of(slots->domains[d].home, slots->domains[other].cpus) !=
                    PROXIMITY_ANYWHERE)
                    prefer(&preferences[other], PREFER_PACKAGE);
        } else if (neighbours->gpus) {
            prefer(&preferences[d], PREFER_GPU_LOCAL);
        }
        start += length;
    }
}

static void rank_for_neighbours(struct neighbours neighbours, const struct slots *slots,
                                const struct placement *placement, uint8_t *preferences)
{
    int block = 0;

    neighbours_measure(&neighbours, slots, placement);
    for (int task = 0; task < placement->task_count; task++)
        if (is_neighbour(&neighbours, &placement->tasks[task]))
            rank_for_block(&neighbours, slots, block++, &preferences[task * slots->domain_count]);
}

void placement_rank_domains(const struct machine *machine, const struct slots *slots,
                            const struct placement *placement, uint8_t *preferences)
{
    struct neighbours without_gpus = { .home = hwloc_get_root_obj(machine->topology) };
    uint64_t done = 0;

    memset(preferences, PREFER_ANY, (size_t)placement->task_count * slots->domain_count);
    rank_for_neighbours(without_gpus, slots, placement, preferences);
    for (int first = 0; first < machine->gpu_count; first++) {
        struct neighbours neighbours = { .home = machine->gpus[first].place.home };

        if (done & bit(first))
            continue;
        for (int gpu = first; gpu < machine->gpu_count; gpu++)
            if (machine->gpus[gpu].place.home == neighbours.home)
                neighbours.gpus |= bit(gpu);
        done |= neighbours.gpus;
        rank_for_neighbours(neighbours, slots, placement, preferences);
    }
}
