/* Gives out CPU slots to tasks in rounds: the most preferred domains first, and the task with the
 * fewest slots first. Only the counts per task and domain are decided; the slots are laid out
 * afterwards, so that each task's are adjacent.
 *
 * In the names here, a `hand` is one task's share so far, the `table` is the state of all tasks,
 * and a `deal` is one pass over the tasks that take part (the `players`). */
#include <limits.h>
#include <stdlib.h>

#include "placement/placement_parts.h"

struct hand {
    const uint8_t *preferences; /* by domain */
    int *held;                  /* by domain */
    int total;
    bool has_gpus;
    bool playing; /* takes part in the current deal */
};

struct table {
    struct hand *hands;
    int *free_slots; /* by domain */
    int task_count;
    int domain_count;
    int fair_share;
};

enum players {
    EVERYONE,
    WITHOUT_GPUS,
    NEEDY,
};

/* A task without GPUs computes on its cores, so it needs its full share. A task with GPUs gives up
 * as much as a third of its share, or a single core, to stay near them. */
static bool is_needy(const struct hand *hand, int fair_share)
{
    int missing = fair_share - hand->total;

    return !hand->has_gpus || hand->total == 0 || (missing > 1 && 3 * missing > fair_share);
}

/* A task spreads over its homes, and otherwise keeps to as few domains as it can. */
static bool is_better_domain(const struct table *table, const struct hand *hand, int a, int b)
{
    bool spread = hand->preferences[a] == PREFER_GPU_HOME || hand->preferences[a] == PREFER_HOME;

    if (hand->held[a] != hand->held[b])
        return spread == (hand->held[a] < hand->held[b]);
    return table->free_slots[a] > table->free_slots[b];
}

static bool take_slot(struct table *table, struct hand *hand, enum preference level)
{
    int best = -1;

    for (int d = 0; d < table->domain_count; d++)
        if (hand->preferences[d] == level && table->free_slots[d] > 0 &&
            (best < 0 || is_better_domain(table, hand, d, best)))
            best = d;
    if (best < 0)
        return false;
    table->free_slots[best]--;
    hand->held[best]++;
    hand->total++;
    return true;
}

static void deal_level(struct table *table, enum preference level, int limit)
{
    bool anyone_playing = true;

    for (int round = 1; round <= limit && anyone_playing; round++) {
        anyone_playing = false;
        for (int task = 0; task < table->task_count; task++) {
            struct hand *hand = &table->hands[task];

            if (hand->playing && hand->total < round)
                hand->playing = take_slot(table, hand, level);
            anyone_playing |= hand->playing;
        }
    }
}

/* Raises the players towards `limit` slots each, from domains that they prefer at least `worst`. */
static void deal(struct table *table, enum players players, enum preference worst, int limit)
{
    for (enum preference level = PREFER_GPU_HOME; level <= worst; level++) {
        for (int task = 0; task < table->task_count; task++) {
            struct hand *hand = &table->hands[task];

            hand->playing =
                players == EVERYONE ||
                (players == NEEDY ? is_needy(hand, table->fair_share) : !hand->has_gpus);
        }
        deal_level(table, level, limit);
    }
}

static void deal_balanced(struct table *table)
{
    deal(table, EVERYONE, PREFER_GPU_LOCAL, table->fair_share);
    /* Whole shares at once, so that in an oversubscribed domain only the last task spills over. */
    for (int task = 0; task < table->task_count; task++)
        while (table->hands[task].total < table->fair_share &&
               take_slot(table, &table->hands[task], PREFER_HOME))
            continue;
    deal(table, NEEDY, PREFER_ANY, table->fair_share);
    deal(table, WITHOUT_GPUS, PREFER_ANY, table->fair_share + 1);
    deal(table, EVERYONE, PREFER_ANY, INT_MAX);
}

static void deal_nearest_only(struct table *table)
{
    deal(table, EVERYONE, PREFER_ANY, 1);
    deal(table, EVERYONE, PREFER_HOME, INT_MAX);
}

static int lay_out(const struct table *table, const struct slots *slots,
                   struct placement *placement)
{
    for (int d = 0; d < table->domain_count; d++) {
        int slot = slots->domains[d].first_slot;

        for (int task = 0; task < table->task_count; task++) {
            hwloc_cpuset_t cpus = placement->tasks[task].cpus;

            for (int n = table->hands[task].held[d]; n > 0; n--)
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
    struct table table = {
        .hands = calloc(tasks, sizeof(*table.hands)),
        .free_slots = calloc(domains, sizeof(*table.free_slots)),
        .task_count = tasks,
        .domain_count = domains,
        .fair_share = slots->count / tasks,
    };

    if (preferences && held && table.hands && table.free_slots) {
        placement_rank_domains(machine, slots, placement, preferences);
        for (int d = 0; d < domains; d++)
            table.free_slots[d] = slots->domains[d].slot_count;
        for (int task = 0; task < tasks; task++)
            table.hands[task] = (struct hand){ .preferences = &preferences[task * domains],
                                               .held = &held[task * domains],
                                               .has_gpus = placement->tasks[task].gpus != 0 };
        if (balance)
            deal_balanced(&table);
        else
            deal_nearest_only(&table);
        rc = lay_out(&table, slots, placement);
    }
    free(preferences);
    free(held);
    free(table.hands);
    free(table.free_slots);
    return rc;
}
