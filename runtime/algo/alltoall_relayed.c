/* Alltoall through one pair of leaders for each pair of nodes, with scratch that does not grow with
 * the number of nodes.
 *
 * In step t, nodes whose numbers add up to t trade. Each leader of a node takes another step, so as
 * many steps run at once as there are leaders. What two nodes trade may not fit in scratch, so it
 * goes in passes. A pass takes a few diagonals: diagonal d has the pairs of ranks whose local
 * indexes add up to d. Two ranks thus trade their blocks in one pass, which also works in place.
 *
 * Scratch has three areas, whose rows have a slot for each diagonal of the pass:
 *   own       a row for each leader: this rank's blocks, leaving or come back
 *   here      at a leader, a row for each rank of its node: as they come, and as they go back
 *   there     at a leader, a row for each rank of the other node */
#include "algo/algorithm.h"
#include "algo/blocks_move.h"

enum {
    AREA_BYTES = 256 << 10
};

enum stage {
    STAGE_HAND_IN,
    STAGE_TRADE,
    STAGE_HAND_OUT,
    STAGE_UNPACK,
    STAGES
};

struct pass {
    const struct phase *phase;
    const struct layout *layout;
    int label;
    int first_step, steps;
    int first_diagonal, diagonals;
    int own_step;     /* which of the steps the caller leads; it may be beyond them */
    size_t slot, row; /* in elements */
    size_t here, there;
};

static size_t row_room(const struct shape *shape, size_t slot)
{
    size_t ranks = shape->layout->max_local, room = AREA_BYTES / shape->element_bytes / ranks;

    return room < slot ? slot : room < ranks * slot ? room : ranks * slot;
}

static int diagonals_per_pass(const struct phase *phase)
{
    size_t slot = phase_slot(phase);

    return slot ? (int)(row_room(phase->shape, slot) / slot) : phase->shape->layout->max_local;
}

/* Leaders are among the local indexes that every node has, and `root` is that of the first. */
static struct pass pass_of(const struct phase *phase, int number)
{
    const struct layout *layout = phase->shape->layout;
    int passes = divide_up(layout->max_local, phase->width), leaders = layout->min_local;
    struct pass pass = {
        .phase = phase,
        .layout = layout,
        .label = number % (1 << 20) * STAGES,
        .first_step = number / passes * leaders,
        .first_diagonal = number % passes * phase->width,
        .own_step = layout->local < leaders ? wrap(layout->local - phase->root, leaders) : leaders,
        .slot = phase_slot(phase),
    };

    pass.steps = int_min(leaders, layout->nodes - pass.first_step);
    pass.diagonals = int_min(phase->width, layout->max_local - pass.first_diagonal);
    pass.row = pass.diagonals * pass.slot;
    pass.here = layout->max_local * pass.row;
    pass.there = 2 * pass.here;
    return pass;
}

static int leader_of(const struct pass *pass, int step)
{
    return wrap(pass->phase->root + step, pass->layout->min_local);
}

static int node_of_step(const struct pass *pass, int step)
{
    return wrap(pass->first_step + step - pass->layout->node, pass->layout->nodes);
}

static struct span rows(const struct pass *pass, size_t area, int first, int count)
{
    return scratch_span(area + first * pass->row, count * pass->row);
}

/* A row's slots are for consecutive local indexes, which may wrap round once. */
static void own_rows_move(const struct pass *pass, enum buffer buffer, struct round *round)
{
    const struct layout *layout = pass->layout;

    for (int step = 0; step < pass->steps; step++) {
        struct positions node = node_positions(layout, node_of_step(pass, step));

        for (int done = 0, length; done < pass->diagonals; done += length) {
            int local = wrap(pass->first_diagonal + done - layout->local, layout->max_local);

            length = int_min(pass->diagonals - done, layout->max_local - local);
            slots_move(
                pass->phase, round, buffer,
                (struct positions){ node.first + local, int_min(length, node.count - local) },
                step * pass->row + done * pass->slot);
        }
    }
}

static void hand_in(const struct pass *pass, struct round *round)
{
    const struct phase *phase = pass->phase;
    int me = phase->group.index, label = pass->label + STAGE_HAND_IN;

    own_rows_move(pass, BUFFER_IN, round);
    for (int step = 0; step < pass->steps; step++)
        if (step != pass->own_step)
            phase_send(phase, round, leader_of(pass, step), label, rows(pass, 0, step, 1));
    if (pass->own_step >= pass->steps)
        return;
    round_copy(round, rows(pass, pass->here, me, 1), rows(pass, 0, pass->own_step, 1));
    for (int local = 0; local < phase->group.size; local++)
        if (local != me)
            phase_recv(phase, round, local, label, rows(pass, pass->here, local, 1));
}

static void trade(const struct pass *pass, struct round *round)
{
    const struct layout *layout = pass->layout;
    int node = node_of_step(pass, pass->own_step), label = pass->label + STAGE_TRADE;
    int peer = layout_rank_at(layout, layout->node_start[node] + layout->local);
    struct span leaving = rows(pass, pass->here, 0, pass->phase->group.size);
    struct span arriving = rows(pass, pass->there, 0, layout_node_size(layout, node));

    if (node == layout->node) {
        round_copy(round, arriving, leaving);
    } else {
        round->send(round, peer, label, &leaving);
        round->recv(round, peer, label, &arriving, NULL, BUFFER_SCRATCH);
    }
}

/* Sorts what has arrived by its receiver. */
static void rows_transpose(const struct pass *pass, struct round *round)
{
    const struct layout *layout = pass->layout;
    int senders = layout_node_size(layout, node_of_step(pass, pass->own_step));

    for (int receiver = 0; receiver < pass->phase->group.size; receiver++) {
        for (int i = 0; i < pass->diagonals; i++) {
            int sender = wrap(pass->first_diagonal + i - receiver, layout->max_local);
            size_t column = i * pass->slot;

            if (sender < senders)
                round_copy(round,
                           span_range(rows(pass, pass->here, receiver, 1), column, pass->slot),
                           span_range(rows(pass, pass->there, sender, 1), column, pass->slot));
        }
    }
}

static void hand_out(const struct pass *pass, struct round *round)
{
    const struct phase *phase = pass->phase;
    int me = phase->group.index, label = pass->label + STAGE_HAND_OUT;

    if (pass->own_step < pass->steps) {
        rows_transpose(pass, round);
        for (int local = 0; local < phase->group.size; local++)
            if (local != me)
                phase_send(phase, round, local, label, rows(pass, pass->here, local, 1));
        round_copy(round, rows(pass, 0, pass->own_step, 1), rows(pass, pass->here, me, 1));
    }
    for (int step = 0; step < pass->steps; step++)
        if (step != pass->own_step)
            phase_recv(phase, round, leader_of(pass, step), label, rows(pass, 0, step, 1));
}

static void relayed_round(const struct phase *phase, int k, struct round *round)
{
    struct pass pass = pass_of(phase, k / STAGES);

    if (k % STAGES == STAGE_HAND_IN)
        hand_in(&pass, round);
    else if (k % STAGES == STAGE_TRADE && pass.own_step < pass.steps)
        trade(&pass, round);
    else if (k % STAGES == STAGE_HAND_OUT)
        hand_out(&pass, round);
    else if (k % STAGES == STAGE_UNPACK)
        own_rows_move(&pass, BUFFER_OUT, round);
}

/* With fewer nodes than leaders, the next segment takes the next leaders, if links are to spare. */
static int first_leader(const struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;
    size_t turns = layout->pair_budget / layout->nodes;

    if (layout->nodes >= layout->min_local || turns == 0)
        return 0;
    return (int)(schedule->segment.index % turns * layout->nodes % layout->min_local);
}

static void relayed_plan(struct schedule *schedule)
{
    const struct layout *layout = schedule->shape->layout;

    if (segment_is_tail(schedule)) {
        alltoall_pairwise.plan(schedule);
        return;
    }
    struct phase *phase = schedule_add(schedule, relayed_round, 0, group_node(layout, 0));

    phase->root = first_leader(schedule);
    phase->width = diagonals_per_pass(phase);
    phase->rounds = STAGES * divide_up(layout->nodes, layout->min_local) *
                    divide_up(layout->max_local, phase->width);
}

static size_t relayed_scratch(const struct shape *shape, size_t count)
{
    return 3 * (size_t)shape->layout->max_local * row_room(shape, slot_elements(shape, count));
}

const struct algorithm alltoall_relayed = {
    .collective = COLLECTIVE_ALLTOALL,
    .name = "relayed",
    .plan = relayed_plan,
    .scratch = relayed_scratch,
    .bundles = true,
};
