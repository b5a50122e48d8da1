/* Assigns GPUs to tasks. Tasks that see the same GPUs share them out in PCI order, so that with one
 * task per GPU local rank n has ordinal n, as programs assume. That order changes only if the
 * tasks' CPUs are fixed, to bring each task a nearer GPU. */
#include <stdlib.h>

#include "placement/placement_parts.h"

/* The tasks that see one set of GPUs. */
struct group {
    const struct machine *machine;
    struct task_placement **tasks;
    int task_count;
    uint64_t gpus;
};

/* Removes the lowest `count` GPUs from the set and returns them. */
static uint64_t gpus_take(uint64_t *gpus, int count)
{
    uint64_t before = *gpus;

    for (; count > 0; count--)
        *gpus &= *gpus - 1;
    return before ^ *gpus;
}

static void assign_one_each(const struct group *group)
{
    int gpu_count = bits_count(group->gpus);

    for (int i = 0; i < group->task_count; i++) {
        uint64_t gpus = group->gpus;

        gpus_take(&gpus, (int)((int64_t)i * gpu_count / group->task_count));
        group->tasks[i]->gpus = gpus_take(&gpus, 1);
    }
}

/* The GPUs near the step's CPUs are assigned first, so that every task has one of those if it can.
 */
static void assign_several_each(const struct group *group, hwloc_const_cpuset_t step_cpus)
{
    uint64_t near = gpus_nearest(group->machine, group->gpus, step_cpus), far = group->gpus & ~near;
    int tasks = group->task_count, near_count = bits_count(near);
    int total[GPU_MAX];

    for (int i = 0; i < tasks; i++) {
        total[i] = (i + 1) * near_count / tasks - i * near_count / tasks;
        group->tasks[i]->gpus = gpus_take(&near, total[i]);
    }
    for (int left = bits_count(far); left > 0; left--) {
        int fewest = 0;

        for (int i = 1; i < tasks; i++)
            if (total[i] < total[fewest])
                fewest = i;
        total[fewest]++;
    }
    for (int i = 0; i < tasks; i++)
        group->tasks[i]->gpus |= gpus_take(&far, total[i] - bits_count(group->tasks[i]->gpus));
}

/* A task holding a GPU. */
struct pairing {
    struct task_placement *task;
    int gpu;
    uint8_t cost[GPU_MAX]; /* of each GPU to this task */
};

static int pairings_list(const struct group *group, struct pairing *pairings, int *users)
{
    const struct machine *machine = group->machine;
    int count = 0;

    for (int i = 0; i < group->task_count; i++) {
        struct pairing pairing = { .task = group->tasks[i] };

        for (int gpu = 0; gpu < machine->gpu_count; gpu++)
            pairing.cost[gpu] = proximity_of(machine->gpus[gpu].place.home, pairing.task->cpus);
        while (pairing.task->gpus) {
            pairing.gpu = bits_first(gpus_take(&pairing.task->gpus, 1));
            users[pairing.gpu]++;
            pairings[count++] = pairing;
        }
    }
    return count;
}

/* Moves a task to a nearer GPU that has fewer users, or swaps two tasks' GPUs if that lowers their
 * total cost. */
static bool pairing_improve(struct pairing *own, struct pairing *other, int *users)
{
    int mine = own->gpu, theirs = other->gpu;
    int gain = own->cost[mine] - own->cost[theirs];

    if (gain <= 0)
        return false;
    if (users[theirs] < users[mine]) {
        users[mine]--;
        users[theirs]++;
    } else if (gain > other->cost[mine] - other->cost[theirs]) {
        other->gpu = mine;
    } else {
        return false;
    }
    own->gpu = theirs;
    return true;
}

static int suit_fixed_cpus(const struct group *group)
{
    struct pairing *pairings = calloc(group->task_count + GPU_MAX, sizeof(*pairings));
    int users[GPU_MAX] = { 0 };

    if (!pairings)
        return -1;
    int count = pairings_list(group, pairings, users);
    for (bool improved = true; improved;) {
        improved = false;
        for (int a = 0; a < count; a++)
            for (int b = 0; b < count && pairings[a].cost[pairings[a].gpu] > 0; b++)
                improved |= pairing_improve(&pairings[a], &pairings[b], users);
    }
    for (int i = 0; i < count; i++)
        pairings[i].task->gpus |= bit(pairings[i].gpu);
    free(pairings);
    return 0;
}

int placement_share_gpus(const struct machine *machine, const struct placement_request *request,
                         bool cpus_fixed, struct placement *placement)
{
    struct group group = { machine, calloc(request->task_count, sizeof(*group.tasks)), 0, 0 };
    int rc = group.tasks ? 0 : -1;

    for (int first = 0; rc == 0 && first < request->task_count; first++) {
        group.gpus = request->tasks[first].visible_gpus;
        if (!group.gpus || placement->tasks[first].gpus)
            continue;
        group.task_count = 0;
        for (int task = first; task < request->task_count; task++)
            if (request->tasks[task].visible_gpus == group.gpus)
                group.tasks[group.task_count++] = &placement->tasks[task];
        if (group.task_count >= bits_count(group.gpus))
            assign_one_each(&group);
        else
            assign_several_each(&group, request->step_cpus);
        if (cpus_fixed)
            rc = suit_fixed_cpus(&group);
    }
    free(group.tasks);
    return rc;
}
