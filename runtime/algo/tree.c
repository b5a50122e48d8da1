/* Finds a member's parent and children in each form of tree, and reduces or broadcasts along
 * them. */
#include "algo/tree.h"

static void child_add(struct relatives *relatives, int child, int size)
{
    if (child < size)
        relatives->children[relatives->child_count++] = child;
}

static void knomial_relatives(int radix, int size, int member, struct relatives *relatives)
{
    for (int span = 1; span < size; span *= radix) {
        int digit = member / span % radix;

        if (digit) {
            relatives->parent = member - digit * span;
            return;
        }
        for (digit = 1; digit < radix; digit++)
            child_add(relatives, member + digit * span, size);
    }
}

/* Counting from 1, members are in search-tree order, with the odd ones as leaves and member 0 above
 * the top. A subtree whose top is missing hangs from the nearest ancestor that exists. */
static void binary_relatives(int size, int member, struct relatives *relatives)
{
    if (member == 0) {
        if (size > 1)
            child_add(relatives, 1 << log2_down(size - 1), size);
        return;
    }
    int height = member & -member, right = height / 2;
    bool is_left_child = !(member & height << 1) && member + height < size;

    relatives->parent = is_left_child ? member + height : member - height;
    while (right > 0 && member + right >= size)
        right /= 2;
    if (right > 0)
        child_add(relatives, member + right, size);
    if (height > 1)
        child_add(relatives, member - height / 2, size);
}

static void hierarchy_relatives_of(const struct phase *phase, int member,
                                   struct relatives *relatives)
{
    const struct hierarchy *hierarchy = phase->group.layout->hierarchy;
    int size = phase->group.size, root = wrap(phase->root + phase->group.rotation, size);

    for (int level = 0; level < hierarchy->levels && relatives->parent < 0; level++)
        hierarchy_relatives(hierarchy, level, wrap(root + member, size), root, relatives);
    if (relatives->parent >= 0)
        relatives->parent = (relatives->parent < root ? size : 0) + relatives->parent - root;
    for (int *child = relatives->children; child < relatives->children + relatives->child_count;
         child++)
        *child += (*child < root ? size : 0) - root;
}

/* Members count from the root. Children come with the smallest subtree first. */
static void relatives_of(const struct phase *phase, int member, struct relatives *relatives)
{
    int size = phase->group.size;

    relatives->parent = -1;
    relatives->child_count = 0;
    if (phase->width == TREE_CHAIN || size <= 2) {
        relatives->parent = member - 1;
        child_add(relatives, member + 1, size);
    } else if (phase->width == TREE_IN_NODE) {
        hierarchy_relatives_of(phase, member, relatives);
    } else if (phase->width == TREE_BINARY) {
        binary_relatives(size, member, relatives);
    } else {
        knomial_relatives(phase->width, size, member, relatives);
    }
}

static void relatives_find(const struct phase *phase, struct relatives *relatives)
{
    relatives_of(phase, wrap(phase->group.index - phase->root, phase->group.size), relatives);
}

/* The buffer that the child sends from, which matters only where the call accumulates. */
static enum buffer child_buffer(const struct phase *phase, int child)
{
    struct relatives tree;

    if (!phase->shape->partial_bytes)
        return phase->source.buffer;
    relatives_of(phase, child, &tree);
    return tree.child_count ? phase->partial.buffer : phase->source.buffer;
}

static void reduce_round(const struct phase *phase, int k, struct round *round)
{
    struct relatives tree;

    relatives_find(phase, &tree);
    if (k == phase->rounds - 1 && tree.parent >= 0) {
        phase_send(phase, round, phase->root + tree.parent, 0,
                   tree.child_count ? phase->partial : phase->source);
        return;
    }
    int window = reductions_per_round(phase->shape, phase->source.count);

    for (int i = k * window; i < int_min((k + 1) * window, tree.child_count); i++) {
        bool is_final = tree.parent < 0 && i == tree.child_count - 1;

        phase_recv_reduce(phase, round, phase->root + tree.children[i], 0,
                          is_final ? phase->result : phase->partial,
                          i ? phase->partial : phase->source,
                          child_buffer(phase, tree.children[i]));
    }
    if (phase->group.size == 1)
        round_copy(round, phase->result, phase->source);
}

static void broadcast_round(const struct phase *phase, int k, struct round *round)
{
    struct relatives tree;

    relatives_find(phase, &tree);
    if (k == 0 && tree.parent >= 0) {
        phase_recv(phase, round, phase->root + tree.parent, 0, phase->result);
        return;
    }
    for (int i = tree.child_count - 1; i >= 0; i--)
        phase_send(phase, round, phase->root + tree.children[i], 0, phase->result);
}

static struct phase *tree_add(struct schedule *schedule, round_function *round, struct group group,
                              int form, int root)
{
    struct phase *phase = schedule_add(schedule, round, 1, group);
    struct relatives tree;

    phase->width = form;
    phase->root = root;
    /* Only an inner member both receives and sends. */
    if (group.size > 2 && group.index >= 0 && group.index != root) {
        relatives_find(phase, &tree);
        phase->rounds += tree.child_count > 0;
    }
    return phase;
}

struct phase *tree_reduce_add(struct schedule *schedule, struct group group, int form, int root,
                              struct span source, struct span partial, struct span result)
{
    struct phase *phase = tree_add(schedule, reduce_round, group, form, root);
    struct relatives tree;

    phase->source = source;
    phase->partial = partial;
    phase->result = result;
    if (group.size > 2 && group.index >= 0) {
        relatives_find(phase, &tree);
        if (tree.child_count > 0)
            phase->rounds +=
                (tree.child_count - 1) / reductions_per_round(schedule->shape, source.count);
    }
    return phase;
}

struct phase *tree_broadcast_add(struct schedule *schedule, struct group group, int form, int root,
                                 struct span span)
{
    struct phase *phase = tree_add(schedule, broadcast_round, group, form, root);

    phase->result = span;
    return phase;
}
