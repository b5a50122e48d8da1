/* A sink for rounds that only counts. */
#include "tests/sim/census.h"

#include <sys/param.h>

#include "algo/head.h"
#include "tests/engine/context_fixture.h"

enum {
    MAX_EXECUTORS = 4,
    MAX_OPERATIONS = 2 * MAX_LOCAL_TASKS
};

struct hull {
    size_t start, end;
};

struct counter {
    struct round round;
    const struct gcoll_comm *comm;
    const struct shape *shape;
    struct census census;
    bool *is_peer, *has_sent;
    size_t staged, outgoing;           /* in this round */
    size_t outgoing_of[MAX_EXECUTORS]; /* in the fullest round of each executor's segment */
    int count;                         /* of the spans that its transfers use */
    struct hull hulls[2][3];           /* round those, for sends and receives and by buffer */
    struct span spans[MAX_OPERATIONS];
};

static size_t pool_bytes(size_t bytes)
{
    return bytes ? (size_t)1 << (64 - __builtin_clzll((bytes - 1) | 255)) : 0;
}

static size_t element_bytes(const struct shape *shape, enum buffer buffer)
{
    return buffer == BUFFER_SCRATCH ? scratch_element_bytes(shape) : shape->element_bytes;
}

static enum buffer buffer_of(const struct counter *counter, const struct span *span)
{
    return counter->shape->in_place && span->buffer == BUFFER_IN ? BUFFER_OUT : span->buffer;
}

static bool span_meets(const struct span *span, size_t start, size_t end)
{
    return span->offset < end && start < span->offset + span->count;
}

/* At worst, every earlier transfer of the round is still under way. */
static bool span_is_busy(const struct counter *counter, const struct span *span)
{
    enum buffer buffer = buffer_of(counter, span);
    const struct hull *sent = &counter->hulls[0][buffer], *received = &counter->hulls[1][buffer];

    if (!span_meets(span, sent->start, sent->end) &&
        !span_meets(span, received->start, received->end))
        return false;
    for (const struct span *each = counter->spans; each < counter->spans + counter->count; each++)
        if (buffer_of(counter, each) == buffer &&
            span_meets(span, each->offset, each->offset + each->count))
            return true;
    return false;
}

static void transfer_count(struct counter *counter, int peer, const struct span *span,
                           bool receiving)
{
    struct hull *hull = &counter->hulls[receiving][buffer_of(counter, span)];

    assert(counter->count < MAX_OPERATIONS);
    counter->spans[counter->count++] = *span;
    if (hull->end == 0 || span->offset < hull->start)
        hull->start = span->offset;
    if (span->offset + span->count > hull->end)
        hull->end = span->offset + span->count;
    counter->census.messages++;
    counter->is_peer[peer] = true;
}

static void send_count(struct round *round, int peer, int label, const struct span *from)
{
    struct counter *counter = (struct counter *)round;
    const struct layout *layout = counter->shape->layout;
    int local = layout_position(layout, peer) - layout->node_start[layout->node];

    (void)label;
    if (local < 0 || local >= layout_node_size(layout, layout->node))
        counter->outgoing += from->count * element_bytes(counter->shape, from->buffer);
    transfer_count(counter, peer, from, false);
}

static void recv_count(struct round *round, int peer, int label, const struct span *to,
                       const struct span *operand, enum buffer sent_from)
{
    struct counter *counter = (struct counter *)round;
    size_t bytes = to->count * element_bytes(counter->shape, sent_from);

    (void)label;
    if (span_is_busy(counter, to) || (operand && span_is_busy(counter, operand)))
        counter->staged += pool_bytes(bytes);
    counter->census.reduced += operand ? bytes : 0;
    if (!counter->has_sent[peer]) {
        const struct gcoll_comm *comm = counter->comm;

        counter->census.windows += peer_first_window(
            comm->context->table, comm_world_rank(comm, counter->shape->layout->rank),
            comm_world_rank(comm, peer));
    }
    counter->has_sent[peer] = true;
    transfer_count(counter, peer, to, true);
}

static void copy_count(struct round *round, const struct span *to, const struct span *from)
{
    (void)to, (void)from;
    ((struct counter *)round)->census.copies++;
}

static void write_ignore(struct round *round, const struct span *to, size_t count)
{
    (void)round, (void)to, (void)count;
}

static void check_ignore(struct round *round, const struct span *from, size_t count, int peer)
{
    (void)round, (void)from, (void)count, (void)peer;
}

static void segment_count(struct counter *counter, size_t segment)
{
    struct census *census = &counter->census;
    size_t *outgoing = &counter->outgoing_of[segment % census->choice.executors], in_flight = 0;
    struct schedule schedule;

    *outgoing = 0;
    choice_plan(&census->choice, counter->shape, segment, &schedule);
    for (const struct phase *phase = schedule.phases; phase < schedule.phases + schedule.count;
         phase++) {
        for (int k = 0; k < phase->rounds; k++) {
            memset(counter->hulls, 0, sizeof(counter->hulls));
            counter->staged = counter->outgoing = counter->count = 0;
            phase->round(phase, k, &counter->round);
            census->staged = MAX(census->staged, counter->staged * census->choice.executors);
            *outgoing = MAX(*outgoing, counter->outgoing);
        }
    }
    for (int i = 0; i < census->choice.executors; i++)
        in_flight += counter->outgoing_of[i];
    census->outgoing = MAX(census->outgoing, in_flight);
}

struct census census_take(const struct gcoll_comm *comm, const struct shape *shape, bool *is_peer)
{
    static struct counter counter = { .round = { send_count, recv_count, copy_count, write_ignore,
                                                 check_ignore } };
    const struct layout *layout = shape->layout;
    struct choice *choice = &counter.census.choice;
    struct votes votes = { 0 };

    counter.comm = comm;
    counter.shape = shape;
    counter.is_peer = is_peer;
    counter.has_sent = zeroed(layout->size, sizeof(bool));
    counter.census = (struct census){ .choice = choice_make(shape, &comm->selection) };
    counter.census.scratch =
        pool_bytes(choice->scratch * scratch_element_bytes(shape) * choice->executors);
    assert(choice->executors <= MAX_EXECUTORS);
    memset(counter.outgoing_of, 0, sizeof(counter.outgoing_of));
    if (choice->voted_count) {
        votes_add(&votes, head_vote(shape));
        choice_extend_head(choice, shape, votes_result(&votes));
    }
    for (size_t segment = 0; segment < choice->segments; segment++)
        segment_count(&counter, segment);
    for (int local = 0; local < layout_node_size(layout, layout->node); local++)
        is_peer[layout_rank_at(layout, layout->node_start[layout->node] + local)] = false;
    free(counter.has_sent);
    return counter.census;
}
