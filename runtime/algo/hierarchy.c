/* Groups a node's ranks by their localities, and finds a member's relatives in a root's tree. */
#include "algo/hierarchy.h"

#include <stdlib.h>

enum {
    RADIX = 8,
    OVERSUBSCRIBED_RADIX = 32,
    MAX_LEVELS = 14, /* four for each tier would take more than 4,096 ranks */
    /* A key holds socket, NUMA node, cache and member. A tier is named by the bits below it. */
    TIER_BITS = 16,
    SOCKET_TIER = 3 * TIER_BITS,
    NODE_TIER = 4 * TIER_BITS,
};

/* The groups of the highest level so far. */
struct top {
    struct hierarchy *hierarchy;
    uint64_t *keys; /* of each one's first member */
    int first, count;
};

static int keys_compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* How many groups, from `start` on, are in one cache, NUMA node or whatever the tier is. */
static int run_length(const struct top *top, int start, int tier)
{
    int end = start + 1;

    while (end < top->count &&
           (tier == NODE_TIER || top->keys[end] >> tier == top->keys[start] >> tier))
        end++;
    return end - start;
}

static int longest_run(const struct top *top, int tier)
{
    int longest = 0;

    for (int start = 0, length; start < top->count; start += length)
        if ((length = run_length(top, start, tier)) > longest)
            longest = length;
    return longest;
}

/* Joins the groups of each run, in as few and as even groups as the radix allows. */
static void level_add(struct top *top, int tier, int radix)
{
    struct hierarchy_group *groups = top->hierarchy->groups;
    int next = top->first + top->count, made = 0;

    for (int start = 0, length; start < top->count; start += length) {
        length = run_length(top, start, tier);
        for (int i = 0, n = (length + radix - 1) / radix; i < n; i++, made++) {
            int from = start + length * i / n, to = start + length * (i + 1) / n;

            groups[next + made] = (struct hierarchy_group){ .first_child = top->first + from,
                                                            .child_count = to - from };
            for (int child = top->first + from; child < top->first + to; child++) {
                groups[child].parent = next + made;
                groups[next + made].size += groups[child].size;
            }
            top->keys[made] = top->keys[from];
        }
    }
    top->first = next;
    top->count = made;
    top->hierarchy->levels++;
}

static size_t hierarchy_bytes(int size, size_t group_count)
{
    return sizeof(struct hierarchy) + 2 * sizeof(uint16_t) * size +
           group_count * sizeof(struct hierarchy_group);
}

static struct hierarchy *arrays_place(struct hierarchy *hierarchy, int size)
{
    hierarchy->member_of = (uint16_t *)(hierarchy + 1);
    hierarchy->group_of = hierarchy->member_of + size;
    hierarchy->groups = (struct hierarchy_group *)(hierarchy->group_of + size);
    return hierarchy;
}

struct hierarchy *hierarchy_make(const struct locality *localities, int size)
{
    struct hierarchy *hierarchy = calloc(1, hierarchy_bytes(size, (size_t)size * (MAX_LEVELS + 1)));
    struct top top = { hierarchy, malloc(size * sizeof(uint64_t)), 0, size };
    int radix = localities ? RADIX : OVERSUBSCRIBED_RADIX;

    if (!hierarchy || !top.keys) {
        free(hierarchy);
        free(top.keys);
        return NULL;
    }
    arrays_place(hierarchy, size);
    for (int i = 0; i < size; i++) {
        struct locality at =
            localities && size > FEW_RANKS ? localities[i] : (struct locality){ 0 };

        top.keys[i] = (uint64_t)at.socket << SOCKET_TIER | (uint64_t)at.numa << 2 * TIER_BITS |
                      (uint64_t)at.cache << TIER_BITS | i;
    }
    qsort(top.keys, size, sizeof(uint64_t), keys_compare);
    for (int i = 0; i < size; i++) {
        hierarchy->member_of[i] = (uint16_t)top.keys[i];
        hierarchy->group_of[hierarchy->member_of[i]] = i;
        hierarchy->groups[i].size = 1;
    }
    /* Within a socket, a tier gets no level of its own if the next can join its groups too. */
    for (int tier = TIER_BITS; tier <= NODE_TIER; tier += TIER_BITS)
        while (longest_run(&top, tier) > 1 &&
               (tier >= SOCKET_TIER || longest_run(&top, tier + TIER_BITS) > radix))
            level_add(&top, tier, radix);
    free(top.keys);
    struct hierarchy *trimmed = realloc(hierarchy, hierarchy_bytes(size, top.first + top.count));

    return trimmed ? arrays_place(trimmed, size) : hierarchy;
}

static int group_at(const struct hierarchy *hierarchy, int level, int member)
{
    int group = hierarchy->group_of[member];

    while (level-- > 0)
        group = hierarchy->groups[group].parent;
    return group;
}

/* The member of a group at this level that has the given places among its own. */
static int stand_in(const struct hierarchy *hierarchy, int level, int group, const int *places)
{
    while (level-- > 0) {
        const struct hierarchy_group *each = &hierarchy->groups[group];

        group =
            each->first_child +
            (places[level] < each->child_count ? places[level] : places[level] % each->child_count);
    }
    return hierarchy->member_of[group];
}

void hierarchy_relatives(const struct hierarchy *hierarchy, int level, int member, int root,
                         struct relatives *relatives)
{
    const struct hierarchy_group *groups = hierarchy->groups;
    int own = group_at(hierarchy, level, member), places[MAX_LEVELS];

    for (int i = 0, group = hierarchy->group_of[root]; i <= level; i++) {
        places[i] = group - groups[groups[group].parent].first_child;
        group = groups[group].parent;
    }
    if (stand_in(hierarchy, level, own, places) != member)
        return;
    int head = stand_in(hierarchy, level + 1, groups[own].parent, places);
    int first = groups[groups[own].parent].first_child, n = groups[groups[own].parent].child_count;

    if (head != member)
        relatives->parent = head;
    for (int i = 1; i < n && head == member; i++)
        relatives->children[relatives->child_count++] =
            stand_in(hierarchy, level, own + i < first + n ? own + i : own + i - n, places);
}

bool hierarchy_is_alone(const struct hierarchy *hierarchy, int level, int member)
{
    return hierarchy->groups[group_at(hierarchy, level, member)].size == 1;
}
