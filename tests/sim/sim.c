#include <stdlib.h>
#include <string.h>

#include "tests/sim/world.h"
#include "util/bits.h"

static struct token *span_tokens(struct sim_rank *self, const struct span *span)
{
    return self->buffers[span->buffer] + span->offset;
}

static bool span_is_inside(struct sim_rank *self, const struct span *span, bool writing)
{
    if (span->offset + span->count > self->lengths[span->buffer] ||
        (writing && span->buffer == BUFFER_IN))
        world_complain(self->world, "rank %d leaves buffer %d, or writes its input",
                       self->layout.rank, span->buffer);
    return !self->world->result.problem[0];
}

static bool spans_overlap(struct sim_rank *self, const struct span *a, const struct span *b)
{
    return self->buffers[a->buffer] == self->buffers[b->buffer] &&
           a->offset < b->offset + b->count && b->offset < a->offset + a->count;
}

/* The two limits in schedule.h, for an operation that is no receive. */
static bool span_is_free(struct sim_rank *self, const struct span *span, bool writing)
{
    for (int i = 0; i < self->op_count; i++) {
        const struct sim_op *op = &self->ops[i];

        if (((op->receiving || writing) && spans_overlap(self, span, &op->span)) ||
            (writing && op->reduces && spans_overlap(self, span, &op->operand)))
            world_complain(self->world, "rank %d touches what a transfer of its round uses",
                           self->layout.rank);
    }
    return span_is_inside(self, span, writing);
}

static void op_end(struct sim_rank *self)
{
    if (--self->unmatched == 0)
        self->world->ready[self->world->ready_count++] = self->layout.rank;
}

/* A receiver may keep what it was lent until all its round's messages have come. */
static void receive_matched(struct sim_rank *self)
{
    if (--self->unmatched_receives > 0)
        return;
    for (const struct sim_op *op = self->ops; op < self->ops + self->op_count; op++)
        if (op->receiving)
            op_end(&self->world->ranks[op->peer]);
    op_end(self);
}

static void op_match(struct sim_rank *self, struct sim_op *op)
{
    struct world *world = self->world;
    struct sim_rank *peer = &world->ranks[op->peer];

    for (struct sim_op *other = peer->ops; other < peer->ops + peer->op_count; other++) {
        if (other->matched || other->peer != self->layout.rank || other->tag != op->tag ||
            other->receiving == op->receiving)
            continue;
        struct sim_op *send = op->receiving ? other : op, *recv = op->receiving ? op : other;
        struct sim_rank *sender = op->receiving ? peer : self,
                        *receiver = op->receiving ? self : peer;

        if (send->span.count != recv->span.count)
            world_complain(world, "ranks %d and %d disagree about a length", op->peer, other->peer);
        if (self->shape.partial_bytes && send->span.buffer != recv->sent_from)
            world_complain(world, "ranks %d and %d disagree about a type", op->peer, other->peer);
        recv->data = send->data;
        send->data = NULL;
        op->matched = other->matched = true;
        if (sender->depth + 1 > receiver->reached)
            receiver->reached = sender->depth + 1;
        world->result.messages++;
        world->result.network_messages +=
            self->layout.networked && self->layout.node != peer->layout.node;
        receive_matched(receiver);
        return;
    }
}

static void op_post(struct sim_rank *self, struct sim_op op, int label)
{
    op.tag = ((long)self->segment * MAX_PHASES + self->phase) << 24 | label;
    for (int i = 0; i < self->op_count; i++)
        if (self->ops[i].peer == op.peer && self->ops[i].tag == op.tag &&
            self->ops[i].receiving == op.receiving)
            world_complain(self->world, "rank %d uses a label twice", self->layout.rank);
    if (self->op_count == self->op_room) {
        struct sim_op *grown = sim_allocate(self->op_room = 2 * self->op_room + 4, sizeof(op));

        if (self->ops)
            memcpy(grown, self->ops, self->op_count * sizeof(op));
        free(self->ops);
        self->ops = grown;
    }
    self->ops[self->op_count++] = op;
    (*(op.receiving ? &self->unmatched_receives : &self->unmatched))++;
    op_match(self, &self->ops[self->op_count - 1]);
}

static void sim_send(struct round *round, int peer, int label, const struct span *from)
{
    struct sim_rank *self = (struct sim_rank *)round;

    if (!span_is_free(self, from, false))
        return;
    struct token *data = sim_allocate(from->count, sizeof(*data));

    memcpy(data, span_tokens(self, from), from->count * sizeof(*data));
    op_post(self, (struct sim_op){ .peer = peer, .span = *from, .data = data }, label);
}

static void sim_recv(struct round *round, int peer, int label, const struct span *to,
                     const struct span *operand, enum buffer sent_from)
{
    struct sim_rank *self = (struct sim_rank *)round;

    if (operand && operand->count != to->count)
        world_complain(self->world, "rank %d reduces spans of two lengths", self->layout.rank);
    if (span_is_inside(self, to, true) && (!operand || span_is_inside(self, operand, false)))
        op_post(self,
                (struct sim_op){ .peer = peer,
                                 .receiving = true,
                                 .reduces = operand != NULL,
                                 .span = *to,
                                 .operand = operand ? *operand : *to,
                                 .sent_from = sent_from },
                label);
}

static bool holds_partials(const struct sim_rank *self, enum buffer buffer)
{
    return self->shape.partial_bytes && buffer == BUFFER_SCRATCH;
}

/* Only what is stored as a partial result, or is merely moved, keeps its precision. */
static void tokens_round(const struct sim_rank *self, struct token *tokens, const struct span *to,
                         bool reduced, enum buffer from)
{
    for (size_t i = 0; i < to->count && !holds_partials(self, to->buffer) &&
                       (reduced || holds_partials(self, from));
         i++)
        tokens[i].roundings++;
}

static void sim_copy(struct round *round, const struct span *to, const struct span *from)
{
    struct sim_rank *self = (struct sim_rank *)round;

    if (span_tokens(self, to) == span_tokens(self, from))
        return;
    if (spans_overlap(self, to, from))
        world_complain(self->world, "rank %d copies between spans that overlap", self->layout.rank);
    if (!span_is_free(self, to, true) || !span_is_free(self, from, false))
        return;
    memcpy(span_tokens(self, to), span_tokens(self, from), to->count * sizeof(struct token));
    tokens_round(self, span_tokens(self, to), to, false, from->buffer);
}

static void sim_count_write(struct round *round, const struct span *to, size_t count)
{
    struct sim_rank *self = (struct sim_rank *)round;

    if (span_is_free(self, to, true))
        *span_tokens(self, to) = (struct token){ count + 1, self->layout.rank, 0 };
}

static void sim_count_check(struct round *round, const struct span *from, size_t count, int peer)
{
    struct sim_rank *self = (struct sim_rank *)round;

    if (span_is_free(self, from, false) && (span_tokens(self, from)->sum != count + 1 ||
                                            span_tokens(self, from)->order != (uint64_t)peer))
        world_complain(self->world, "rank %d did not get the count of rank %d", self->layout.rank,
                       peer);
}

/* Like the real kernels, the order's hash is commutative and not associative. */
static struct token tokens_reduce(struct token a, struct token b)
{
    return (struct token){ a.sum + b.sum, id_derive((uint64_t)a.order + b.order, 0) >> 16,
                           a.roundings > b.roundings ? a.roundings : b.roundings };
}

static void round_finish(struct sim_rank *self)
{
    for (struct sim_op *op = self->ops; op < self->ops + self->op_count; op++) {
        struct token *target = span_tokens(self, &op->span),
                     *operand = span_tokens(self, &op->operand);

        for (size_t i = 0; op->receiving && i < op->span.count; i++)
            target[i] = op->reduces ? tokens_reduce(operand[i], op->data[i]) : op->data[i];
        if (op->receiving)
            tokens_round(self, target, &op->span, op->reduces, op->sent_from);
        free(op->data);
    }
    self->op_count = 0;
    self->depth = self->reached;
}

/* False after the last. */
static bool round_find(struct sim_rank *self)
{
    while (self->next_round == self->schedule.phases[self->phase].rounds) {
        self->next_round = 0;
        if (++self->phase < self->schedule.count)
            continue;
        if (++self->segment == self->choice.segments)
            return false;
        self->phase = 0;
        choice_plan(&self->choice, &self->shape, self->segment, &self->schedule);
    }
    return true;
}

static void rank_advance(struct sim_rank *self)
{
    round_finish(self);
    if ((self->finished = !round_find(self)))
        return;
    const struct phase *phase = &self->schedule.phases[self->phase];

    self->unmatched = self->unmatched_receives = 1;
    phase->round(phase, self->next_round++, &self->round);
    receive_matched(self);
}

struct sim_result sim_run(const struct sim_case *c)
{
    struct world world;

    world_create(&world, c);
    for (int rank = 0; rank < c->size; rank++) {
        struct sim_rank *self = &world.ranks[rank];

        self->round =
            (struct round){ sim_send, sim_recv, sim_copy, sim_count_write, sim_count_check };
        choice_plan(&self->choice, &self->shape, 0, &self->schedule);
        world.ready[world.ready_count++] = rank;
    }
    for (uint64_t turn = 0; world.ready_count > 0 && !world.result.problem[0]; turn++) {
        int *picked = &world.ready[id_derive(c->seed, turn) % world.ready_count], rank = *picked;

        *picked = world.ready[--world.ready_count];
        rank_advance(&world.ranks[rank]);
    }
    for (int rank = 0; rank < c->size; rank++) {
        if (!world.ranks[rank].finished)
            world_complain(&world, "rank %d waits for ever in phase %d", rank,
                           world.ranks[rank].phase);
        if (world.ranks[rank].depth > world.result.rounds)
            world.result.rounds = world.ranks[rank].depth;
    }
    if (!world.result.problem[0])
        world_check(&world);
    world_destroy(&world);
    return world.result;
}
