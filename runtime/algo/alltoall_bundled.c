/* Alltoall for small blocks: all that one node has for another travels as one message, a bundle.
 *
 * Some of a node's ranks are leaders, each for a share of the nodes. Ranks hand their blocks to
 * the leaders, which bundle them, trade bundles, and hand out what came back. In "aggregated"
 * every rank is a leader, so all rails are busy, and bundles go direct. In "bruck" one rank is,
 * and bundles are forwarded through a logarithmic number of rounds (Bruck's algorithm).
 *
 * Scratch has three areas, counted in slots of one block:
 *   own      [leader][its nth node][rank there]      this rank's blocks, leaving or come back
 *   gathered [rank here][nth node][rank there]       the same, as their leader gets them
 *   bundles  [nth node][sender][receiver]
 * The last two swap roles on the way back.
 *
 * An alltoallv bundles only the head of each block: see head.h. */
#include "algo/algorithm.h"
#include "algo/blocks_move.h"

struct geometry {
    const struct layout *layout;
    int node, here; /* the caller's node, and its number of ranks */
    int leaders, share;
    size_t slot;        /* in elements */
    size_t row, bundle; /* one rank's slots with one leader; room for one bundle */
    size_t gathered, bundles;
};

/* `width` is the number of leaders. */
static struct geometry geometry_of(const struct phase *phase)
{
    const struct layout *layout = phase->group.layout;
    struct geometry g = {
        .layout = layout,
        .node = layout->node,
        .here = layout_node_size(layout, layout->node),
        .leaders = phase->width,
        .share = divide_up(layout->nodes, phase->width),
        .slot = phase_slot(phase),
    };

    g.row = (size_t)g.share * layout->max_local * g.slot;
    g.bundle = (size_t)layout->max_local * layout->max_local * g.slot;
    g.gathered = g.leaders * g.row;
    g.bundles = g.gathered + g.share * g.bundle;
    return g;
}

/* The nth node that `leader` serves, which may lie beyond the last node. Two nodes that are equally
 * full choose the same local rank for each other, and so the same rail. */
static int served_node(const struct geometry *g, int leader, int nth)
{
    return wrap(leader - g->node, g->leaders) + nth * g->leaders;
}

static int served_count(const struct geometry *g, int leader)
{
    return divide_up(g->layout->nodes - served_node(g, leader, 0), g->leaders);
}

static struct span row_span(const struct geometry *g, size_t area, int row, int leader)
{
    return scratch_span(area + row * g->row,
                        (size_t)served_count(g, leader) * g->layout->max_local * g->slot);
}

static void own_slots_move(const struct phase *phase, const struct geometry *g, enum buffer buffer,
                           struct round *round)
{
    const struct layout *layout = g->layout;

    for (int node = 0; node < layout->nodes; node++) {
        size_t offset = wrap(node + g->node, g->leaders) * g->row +
                        (size_t)(node / g->leaders) * layout->max_local * g->slot;

        slots_move(phase, round, buffer, node_positions(layout, node), offset);
    }
}

static void hand_in_round(const struct phase *phase, int k, struct round *round)
{
    struct geometry g = geometry_of(phase);
    int me = phase->group.index, local = g.layout->local;

    own_slots_move(phase, &g, BUFFER_IN, round);
    for (int leader = 0; leader < g.leaders; leader++)
        if (leader != me)
            phase_send(phase, round, leader, k, row_span(&g, 0, leader, leader));
    if (me >= g.leaders)
        return;
    round_copy(round, row_span(&g, g.gathered, local, me), row_span(&g, 0, me, me));
    for (int i = 1; i < g.here; i++)
        phase_recv(phase, round, me + i, k, row_span(&g, g.gathered, wrap(local + i, g.here), me));
}

static void bundle_round(const struct phase *phase, int k, struct round *round)
{
    struct geometry g = geometry_of(phase);
    int me = phase->group.index;

    (void)k;
    for (int nth = 0; nth < served_count(&g, me); nth++) {
        size_t length = layout_node_size(g.layout, served_node(&g, me, nth)) * g.slot;
        size_t from = g.gathered + (size_t)nth * g.layout->max_local * g.slot;

        for (int sender = 0; sender < g.here; sender++)
            round_copy(round, scratch_span(g.bundles + nth * g.bundle + sender * length, length),
                       scratch_span(from + sender * g.row, length));
    }
}

/* In step i, nodes whose numbers add up to i trade bundles. One leader's nodes are `leaders` steps
 * apart, but nodes of unequal size have different leaders, so all count rounds by the step. */
static void trade_round(const struct phase *phase, int k, struct round *round)
{
    struct geometry g = geometry_of(phase);
    const struct layout *layout = g.layout;
    int steps = PEER_WINDOW * layout->min_local;

    for (int step = k * steps; step < int_min((k + 1) * steps, layout->nodes); step++) {
        int node = wrap(step - g.node, layout->nodes), there = layout_node_size(layout, node);

        if (wrap(node + g.node, g.leaders) != phase->group.index)
            continue;
        size_t offset = node / g.leaders * g.bundle, length = (size_t)g.here * there * g.slot;
        struct span leaving = scratch_span(g.bundles + offset, length);
        struct span arriving = scratch_span(g.gathered + offset, length);
        int local = wrap(node + g.node + phase->group.rotation, there);
        int peer = layout_rank_at(layout, layout->node_start[node] + local);

        if (node == g.node) {
            round_copy(round, arriving, leaving);
        } else {
            round->send(round, peer, 0, &leaving);
            round->recv(round, peer, 0, &arriving, NULL, BUFFER_SCRATCH);
        }
    }
}

/* A bundle that is `distance` nodes from its goal at the start stays at that index throughout. */
static struct span bruck_bundle(const struct geometry *g, int distance)
{
    return scratch_span(g->bundles + wrap(g->node + distance, g->layout->nodes) * g->bundle,
                        g->bundle);
}

/* Moves the bundles whose distance has `bit` to or from `packed`, and returns its length. */
static size_t bruck_pack(const struct geometry *g, int bit, size_t packed, bool leaving,
                         struct round *round)
{
    size_t length = 0;

    for (int distance = bit; distance < g->layout->nodes; distance = (distance + 1) | bit) {
        struct span home = bruck_bundle(g, distance);
        struct span away = scratch_span(packed + length, g->bundle);

        round_copy(round, leaving ? away : home, leaving ? home : away);
        length += g->bundle;
    }
    return length;
}

/* At most half the bundles move at once, so both directions fit in the gathered area. */
static void bruck_round(const struct phase *phase, int k, struct round *round)
{
    struct geometry g = geometry_of(phase);
    int nodes = g.layout->nodes;
    size_t arrived = g.gathered + nodes / 2 * g.bundle;

    if (k > 0)
        bruck_pack(&g, 1 << (k - 1), arrived, false, round);
    if (k == phase->rounds - 1) {
        for (int distance = 0; distance < nodes; distance++)
            round_copy(
                round,
                scratch_span(g.gathered + wrap(g.node - distance, nodes) * g.bundle, g.bundle),
                bruck_bundle(&g, distance));
        return;
    }
    size_t length = bruck_pack(&g, 1 << k, g.gathered, true, round);

    phase_send(phase, round, g.node + (1 << k), k, scratch_span(g.gathered, length));
    phase_recv(phase, round, g.node - (1 << k), k, scratch_span(arrived, length));
}

static void unbundle(const struct geometry *g, int leader, struct round *round)
{
    for (int nth = 0; nth < served_count(g, leader); nth++) {
        int there = layout_node_size(g->layout, served_node(g, leader, nth));
        size_t from = g->gathered + nth * g->bundle;

        for (int sender = 0; sender < there; sender++) {
            size_t to = g->bundles + ((size_t)nth * g->layout->max_local + sender) * g->slot;

            for (int receiver = 0; receiver < g->here; receiver++, from += g->slot)
                round_copy(round, scratch_span(to + receiver * g->row, g->slot),
                           scratch_span(from, g->slot));
        }
    }
}

static void hand_out_round(const struct phase *phase, int k, struct round *round)
{
    struct geometry g = geometry_of(phase);
    int me = phase->group.index, local = g.layout->local;

    if (k == 1) {
        own_slots_move(phase, &g, BUFFER_OUT, round);
        return;
    }
    if (me < g.leaders) {
        unbundle(&g, me, round);
        for (int i = 1; i < g.here; i++)
            phase_send(phase, round, me + i, k,
                       row_span(&g, g.bundles, wrap(local + i, g.here), me));
        round_copy(round, row_span(&g, 0, me, me), row_span(&g, g.bundles, local, me));
    }
    for (int leader = 0; leader < g.leaders; leader++)
        if (leader != me)
            phase_recv(phase, round, leader, k, row_span(&g, 0, leader, leader));
}

static void plan(struct schedule *schedule, bool is_bruck)
{
    const struct layout *layout = schedule->shape->layout;
    int rotation = segment_rotation(schedule);
    struct group node = group_node(layout, rotation);

    if (segment_is_tail(schedule)) {
        alltoall_pairwise.plan(schedule);
        return;
    }
    int leaders = is_bruck ? 1 : node.size;

    schedule_add(schedule, hand_in_round, 1, node);
    schedule_add(schedule, bundle_round, node.index < leaders, node);
    if (is_bruck)
        schedule_add(schedule, bruck_round, log2_up(layout->nodes) + 1,
                     group_across(layout, rotation));
    else
        schedule_add(schedule, trade_round,
                     divide_up(layout->nodes, PEER_WINDOW * layout->min_local), node);
    schedule_add(schedule, hand_out_round, 2, node);
    for (int i = 0; i < schedule->count; i++)
        schedule->phases[i].width = leaders;
}

static void aggregated_plan(struct schedule *schedule)
{
    plan(schedule, false);
}

static void bruck_plan(struct schedule *schedule)
{
    plan(schedule, true);
}

static size_t scratch_for_share(const struct shape *shape, size_t count, size_t own_nodes,
                                size_t share)
{
    size_t local = shape->layout->max_local;

    return (own_nodes * local + 2 * share * local * local) * slot_elements(shape, count);
}

static size_t aggregated_scratch(const struct shape *shape, size_t count)
{
    const struct layout *layout = shape->layout;

    return scratch_for_share(shape, count, layout->nodes + layout->max_local - 1,
                             divide_up(layout->nodes, layout->min_local));
}

static size_t bruck_scratch(const struct shape *shape, size_t count)
{
    return scratch_for_share(shape, count, shape->layout->nodes, shape->layout->nodes);
}

const struct algorithm alltoall_aggregated = {
    .collective = COLLECTIVE_ALLTOALL,
    .name = "aggregated",
    .plan = aggregated_plan,
    .scratch = aggregated_scratch,
    .bundles = true,
};

const struct algorithm alltoall_bruck = {
    .collective = COLLECTIVE_ALLTOALL,
    .name = "bruck",
    .plan = bruck_plan,
    .scratch = bruck_scratch,
    .bundles = true,
};
