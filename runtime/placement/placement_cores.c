/* Gives out CPU slots to tasks in rounds: the most preferred domains first, and the task with the
 * fewest slots first. Only the counts per task and domain are decided; the slots are laid out
 * afterwards, so that each task's are adjacent. */
#include <limits.h>
#include <stdlib.h>

#include "placement/placement_parts.h"

/* One task's slots so far. */
struct share {
    const uint8_t *preferences; /* by domain */
    int *held;                  /* by domain */
    int total;
    bool has_gpus;
    bool growing; /* takes part in the current pass */
};

struct allocation {
    struct share *shares;
    int *free_slots; /* by domain */
    int task_count;
    int domain_count;
    int fair_share;
};

enum claimants {
    EVERYONE,
    WITHOUT_GPUS,
    SHORT_OF_SLOTS,
};

/* A task without GPUs computes on its cores, so it needs its full share. A task with GPUs gives up
 * as much as a third of its share, or a single core, to stay near them. */
static bool is_short(const struct share *share, int fair_share)
{
    int missing = fair_share - share->total;

    return !share->has_gpus || share->total == 0 || (missing > 1 && 3 * missing > fair_share);
}

/* A task spreads over its homes, and otherwise keeps to as few domains as it can. */
static bool is_better_domain(const struct allocation *allocation, const struct share *share, int a,
                             int b)
{
    bool spread = share->preferences[a] == PREFER_GPU_HOME || share->preferences[a] == PREFER_HOME;

    if (share->held[a] != share->held[b])
        return spread == (share->held[a] < share->held[b]);
    return allocation->free_slots[a] > allocation->free_slots[b];
}

static bool take_slot(struct allocation *allocation, struct share *share, enum preference level)
{
    int best = -1;

    for (int d = 0; d < allocation->domain_count; d++)
        if (share->preferences[d] == level && allocation->free_slots[d] > 0 &&
            (best < 0 || is_better_domain(allocation, share, d, best)))
            best = d;
    if (best < 0)
        return false;
    allocation->free_slots[best]--;
    share->held[best]++;
    share->total++;
    return true;
}

static void allot_level(struct allocation *allocation, enum preference level, int limit)
{
    bool any_growing = true;

    for (int round = 1; round <= limit && any_growing; round++) {
        any_growing = false;
        for (int task = 0; task < allocation->task_count; task++) {
            struct share *share = &allocation->shares[task];

            if (share->growing && share->total < round)
                share->growing = take_slot(allocation, share, level);
            any_growing |= share->growing;
        }
    }
}

/* Raises the claimants towards `limit` slots each, from domains that they prefer at least `worst`.
 */
static void allot(struct allocation *allocation, enum claimants claimants, enum preference worst,
                  int limit)
{
    for (enum preference level = PREFER_GPU_HOME; level <= worst; level++) {
        for (int task = 0; task < allocation->task_count; task++) {
            struct share *share = &allocation->shares[task];

            share->growing = claimants == EVERYONE ||
                             (claimants == SHORT_OF_SLOTS ? is_short(share, allocation->fair_share)
                                                          : !share->has_gpus);
        }
        allot_level(allocation, level, limit);
    }
}

static void allot_balanced(struct allocation *allocation)
{
    allot(allocation, EVERYONE, PREFER_GPU_LOCAL, allocation->fair_share);
    /* Whole shares at once, so that in an oversubscribed domain only the last task spills over. */
    for (int task = 0; task < allocation->task_count; task++)
        while (allocation->shares[task].total < allocation->fair_share &&
               take_slot(allocation, &allocation->shares[task], PREFER_HOME))
            continue;
    allot(allocation, SHORT_OF_SLOTS, PREFER_ANY, allocation->fair_share);
    allot(allocation, WITHOUT_GPUS, PREFER_ANY, allocation->fair_share + 1);
    allot(allocation, EVERYONE, PREFER_ANY, INT_MAX);
}

static void allot_nearest_only(struct allocation *allocation)
{
    allot(allocation, EVERYONE, PREFER_ANY, 1);
    allot(allocation, EVERYONE, PREFER_HOME, INT_MAX);
}

static int lay_out(const struct allocation *allocation, const struct slots *slots,
                   struct placement *placement)
{
    for (int d = 0; d < allocation->domain_count; d++) {
        int slot = slots->domains[d].first_slot;

        for (int task = 0; task < allocation->task_count; task++) {
            hwloc_cpuset_t cpus = placement->tasks[task].cpus;

            for (int n = allocation->shares[task].held[d]; n > 0; n--)
                if (hwloc_bitmap_or(cpus, cpus, slots->cpus[slot++]) < 0)
                    return -1;
        }
    }
    return 0;
}

int placement_share_slots(const struct machine *machine, const struct slots *slots, bool balance,
                          struct placement *placement)
{
    int tasks = placement->task_count, domains = slots->domain_count, rc = -1;
    uint8_t *preferences = calloc(tasks, domains);
    int *held = calloc(tasks, domains * sizeof(*held));
    struct allocation allocation = {
        .shares = calloc(tasks, sizeof(*allocation.shares)),
        .free_slots = calloc(domains, sizeof(*allocation.free_slots)),
        .task_count = tasks,
        .domain_count = domains,
        .fair_share = slots->count / tasks,
    };

    if (preferences && held && allocation.shares && allocation.free_slots) {
        placement_rank_domains(machine, slots, placement, preferences);
        for (int d = 0; d < domains; d++)
            allocation.free_slots[d] = slots->domains[d].slot_count;
        for (int task = 0; task < tasks; task++)
            allocation.shares[task] =
                (struct share){ .preferences = &preferences[task * domains],
                                .held = &held[task * domains],
                                .has_gpus = placement->tasks[task].gpus != 0 };
        if (balance)
            allot_balanced(&allocation);
        else
            allot_nearest_only(&allocation);
        rc = lay_out(&allocation, slots, placement);
    }
    free(preferences);
    free(held);
    free(allocation.shares);
    free(allocation.free_slots);
    return rc;
}
