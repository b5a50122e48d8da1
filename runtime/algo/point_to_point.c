/* A send or a receive, as a schedule of one round. An empty message still travels. */
#include "algo/algorithm.h"

static void transfer_round(const struct phase *phase, int k, struct round *round)
{
    bool sending = phase->shape->collective == COLLECTIVE_SEND;
    struct span span = vector_span(&phase->segment, sending ? BUFFER_IN : BUFFER_OUT);

    if (sending)
        round->send(round, phase->shape->root, k, &span);
    else
        round->recv(round, phase->shape->root, k, &span, NULL, span.buffer);
}

static void transfer_plan(struct schedule *schedule)
{
    const struct shape *shape = schedule->shape;

    schedule_add(schedule, transfer_round, shape->root >= 0, group_all(shape->layout, 0));
}

const struct algorithm point_to_point = {
    .collective = COLLECTIVE_SEND,
    .name = "direct",
    .plan = transfer_plan,
};
