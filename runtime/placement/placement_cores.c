/* Gives out CPU slots to tasks in rounds: the most preferred domains first, and the task with the
 * fewest slots first. Only the counts per task and domain are decided; the slots are laid out
 * afterwards, so that each task's are adjacent and it has its part of each kind of core. */
#include <limits.h>
#include <stdlib.h>

#include "placement/placement_parts.h"

/* One task's slots so far. */
struct share {
    const uint8_t *preferences; /* by domain */
    int *held;                  /* by domain */
    int total;
    int dealt, laid; /* of the domain that is being laid out */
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

/* Deals one slot of the domain to the task that is furthest behind, in proportion to what it holds.
 */
static void slot_deal(struct allocation *allocation, int d)
{
    struct share *best = allocation->shares;

    for (struct share *share = best + 1; share < allocation->shares + allocation->task_count;
         share++)
        if ((2 * share->dealt + 1) * best->held[d] < (2 * best->dealt + 1) * share->held[d])
            best = share;
    best->dealt++;
}

/* Gives out the domain's slots of one kind. The slowest kind comes last, and fills every share. */
static int kind_lay_out(const struct machine *machine, struct allocation *allocation,
                        const struct slots *slots, int d, int kind, struct placement *placement)
{
    const struct domain *domain = &slots->domains[d];
    int task = 0, end = domain->first_slot + domain->slot_count;

    for (int slot = domain->first_slot; slot < end && kind > 0; slot++)
        if (machine_core_kind(machine, slots->cpus[slot]) == kind)
            slot_deal(allocation, d);
    for (int slot = domain->first_slot; slot < end; slot++) {
        if (machine_core_kind(machine, slots->cpus[slot]) != kind)
            continue;
        for (; task < allocation->task_count; task++) {
            const struct share *share = &allocation->shares[task];

            if (share->laid < share->held[d] && (kind == 0 || share->laid < share->dealt))
                break;
        }
        if (task == allocation->task_count)
            break;
        allocation->shares[task].laid++;
        if (hwloc_bitmap_or(placement->tasks[task].cpus, placement->tasks[task].cpus,
                            slots->cpus[slot]) < 0)
            return -1;
    }
    return 0;
}

static int lay_out(const struct machine *machine, struct allocation *allocation,
                   const struct slots *slots, struct placement *placement)
{
    int fastest = 0;

    for (int slot = 0; slot < slots->count; slot++) {
        int kind = machine_core_kind(machine, slots->cpus[slot]);

        fastest = kind > fastest ? kind : fastest;
    }
    for (int d = 0; d < allocation->domain_count; d++) {
        for (int task = 0; task < allocation->task_count; task++)
            allocation->shares[task].dealt = allocation->shares[task].laid = 0;
        for (int kind = fastest; kind >= 0; kind--)
            if (kind_lay_out(machine, allocation, slots, d, kind, placement) < 0)
                return -1;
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
        rc = lay_out(machine, &allocation, slots, placement);
    }
    free(preferences);
    free(held);
    free(allocation.shares);
    free(allocation.free_slots);
    return rc;
}
