/* Schedules: the types and helpers with which every algorithm is written.
 *
 * A call is cut into segments: the same range of elements in each of its blocks. An algorithm plans
 * a segment as a list of phases, and a phase is a pure function from a round's number to that
 * round's work on symbolic buffers. The executors and the simulator both run these functions.
 *
 * A round ends when all its transfers have. Its operations act as if done in the order given, with
 * two limits, which the simulator checks: only a later receive may touch what a receive touches,
 * and a copy may not overwrite what a send of the round reads. A send matches the receive with the
 * same phase and label, and may not end before all receives of its receiver's round have matched.
 *
 * Some reductions accumulate in another type than their elements', such as bfloat16 in float32.
 * Their scratch then holds partial results in that type. Whatever is stored in the output is taken
 * as final and is rounded, so an algorithm must keep partial results out of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "algo/layout.h"

enum collective {
    COLLECTIVE_BARRIER,
    COLLECTIVE_BROADCAST,
    COLLECTIVE_REDUCE,
    COLLECTIVE_ALLREDUCE,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_ALLGATHER,
    COLLECTIVE_ALLTOALL,
    COLLECTIVE_GATHER,
    COLLECTIVE_SCATTER,
    COLLECTIVE_ALLGATHERV,
    COLLECTIVE_ALLTOALLV,
    COLLECTIVE_SEND,
    COLLECTIVE_RECV,
    COLLECTIVE_COUNT
};

/* Blocks of unequal size, one per rank. */
struct blocks {
    const size_t *counts, *offsets;
};

/* A call without its pointers. */
struct shape {
    const struct layout *layout;
    enum collective collective;
    int root;     /* or the peer of a send or receive */
    size_t count; /* of the largest block */
    size_t element_bytes;
    bool in_place;
    struct blocks in, out; /* of allgatherv and alltoallv */
    size_t partial_bytes;  /* of an element of scratch, if the reduction accumulates; else 0 */
    bool on_device;        /* each message costs a copy or a kernel, so few are better */
};

struct segment {
    size_t index, first, count;
    bool past_head; /* see struct choice */
};

enum buffer {
    BUFFER_IN,
    BUFFER_OUT,
    BUFFER_SCRATCH
};

struct span {
    enum buffer buffer;
    size_t offset, count; /* in elements */
};

/* The operations of a round, which an executor or the simulator implements. Algorithms call these
 * through the functions below. */
struct round {
    void (*send)(struct round *, int peer, int label, const struct span *from);
    /* With an `operand`, stores its reduction with the message. Where the call accumulates,
     * `sent_from` tells a message of partial results from one of elements. */
    void (*recv)(struct round *, int peer, int label, const struct span *to,
                 const struct span *operand, enum buffer sent_from);
    void (*copy)(struct round *, const struct span *to, const struct span *from);
    /* Writes a block's count into 8 bytes, and compares it on arrival from `peer`. */
    void (*count_write)(struct round *, const struct span *to, size_t count);
    void (*count_check)(struct round *, const struct span *from, size_t count, int peer);
};

struct phase;
typedef void round_function(const struct phase *phase, int k, struct round *round);

struct phase {
    round_function *round;
    round_function *inner; /* the function that a root check wraps, if any */
    int rounds;
    struct group group;
    int root;  /* an index in the group */
    int width; /* a radix, or the like: each pattern says */
    struct span source, partial, result;
    const struct shape *shape;
    struct segment segment;
};

enum {
    MAX_PHASES = 8
};

/* Every rank lists the same phases; one that takes no part has no rounds in it. */
struct schedule {
    const struct shape *shape;
    struct segment segment;
    int count;
    struct phase phases[MAX_PHASES];
};

static inline struct phase *schedule_add(struct schedule *schedule, round_function *round,
                                         int rounds, struct group group)
{
    struct phase *phase = &schedule->phases[schedule->count++];

    *phase = (struct phase){
        .round = round,
        .rounds = group.index < 0 ? 0 : rounds,
        .group = group,
        .shape = schedule->shape,
        .segment = schedule->segment,
    };
    return phase;
}

static inline void phase_send(const struct phase *phase, struct round *round, int member, int label,
                              struct span from)
{
    if (from.count > 0)
        round->send(round, group_rank(&phase->group, member), label, &from);
}

static inline void phase_recv(const struct phase *phase, struct round *round, int member, int label,
                              struct span to)
{
    if (to.count > 0)
        round->recv(round, group_rank(&phase->group, member), label, &to, NULL, to.buffer);
}

/* A block of allgatherv or alltoallv travels in the first segment even if it is empty, because its
 * receiver could not otherwise know that the sender agrees. */
static inline bool block_travels(const struct phase *phase, struct span span)
{
    return span.count > 0 || (phase->shape->out.counts && phase->segment.index == 0);
}

static inline void block_send(const struct phase *phase, struct round *round, int member, int label,
                              struct span from)
{
    if (block_travels(phase, from))
        round->send(round, group_rank(&phase->group, member), label, &from);
}

static inline void block_recv(const struct phase *phase, struct round *round, int member, int label,
                              struct span to)
{
    if (block_travels(phase, to))
        round->recv(round, group_rank(&phase->group, member), label, &to, NULL, to.buffer);
}

static inline void phase_recv_reduce(const struct phase *phase, struct round *round, int member,
                                     int label, struct span to, struct span operand,
                                     enum buffer sent_from)
{
    if (to.count > 0)
        round->recv(round, group_rank(&phase->group, member), label, &to, &operand, sent_from);
}

/* For a message that was sent from scratch, and may be going to the output. */
static inline void phase_recv_scratch(const struct phase *phase, struct round *round, int member,
                                      int label, struct span to)
{
    if (to.count > 0)
        round->recv(round, group_rank(&phase->group, member), label, &to, NULL, BUFFER_SCRATCH);
}

/* Copies as much as the shorter span holds. */
static inline void round_copy(struct round *round, struct span to, struct span from)
{
    to.count = from.count = to.count < from.count ? to.count : from.count;
    if (to.count > 0)
        round->copy(round, &to, &from);
}

static inline struct span span_range(struct span span, size_t first, size_t count)
{
    return (struct span){ span.buffer, span.offset + first, count };
}

/* Parts `first` to `first + n - 1` of a span cut into `parts`. */
static inline struct span span_parts(struct span span, int first, int n, int parts)
{
    size_t start = span.count * first / parts;

    return span_range(span, start, span.count * (first + n) / parts - start);
}

static inline struct span scratch_span(size_t offset, size_t count)
{
    return (struct span){ BUFFER_SCRATCH, offset, count };
}

static inline size_t scratch_element_bytes(const struct shape *shape)
{
    return shape->partial_bytes ? shape->partial_bytes : shape->element_bytes;
}

/* Where the partial results of `result` are kept. */
static inline struct span partial_span(const struct shape *shape, struct span result)
{
    return shape->partial_bytes ? scratch_span(0, result.count) : result;
}

/* Between two ranks, the only reduction is the final one. */
static inline bool shape_keeps_partials(const struct shape *shape)
{
    return shape->partial_bytes && shape->layout->size > 2;
}

/* The segment's share of a rank's block, in a buffer that has a block for each rank. */
static inline struct span block_span(const struct shape *shape, const struct segment *segment,
                                     enum buffer buffer, int rank)
{
    const struct blocks *blocks =
        buffer == BUFFER_IN && shape->in.counts ? &shape->in : &shape->out;
    size_t offset = blocks->counts ? blocks->offsets[rank] : rank * shape->count;
    size_t count = blocks->counts ? blocks->counts[rank] : shape->count;

    if (count <= segment->first)
        return (struct span){ buffer, 0, 0 };
    count -= segment->first;
    return (struct span){ buffer, offset + segment->first,
                          count < segment->count ? count : segment->count };
}

/* The same in a buffer that holds only the caller's block, unless the call is in place. */
static inline struct span own_block_span(const struct shape *shape, const struct segment *segment,
                                         enum buffer buffer)
{
    struct span span = block_span(shape, segment, buffer, shape->layout->rank);

    if (!shape->in_place && span.count > 0)
        span.offset = segment->first;
    return span;
}

/* The segment's share of a buffer that is not divided into blocks. */
static inline struct span vector_span(const struct segment *segment, enum buffer buffer)
{
    return (struct span){ buffer, segment->first, segment->count };
}

static inline int segment_rotation(const struct schedule *schedule)
{
    return (int)(schedule->segment.index % schedule->shape->layout->leaders);
}

/* Whether this is a part of an alltoallv that goes pairwise, whatever the algorithm. */
static inline bool segment_is_tail(const struct schedule *schedule)
{
    return schedule->shape->in.counts && schedule->segment.past_head;
}

static inline int int_min(int a, int b)
{
    return a < b ? a : b;
}

static inline int divide_up(int value, int divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int log2_down(int value)
{
    return 31 - __builtin_clz((unsigned)value);
}

static inline int log2_up(int value)
{
    return value > 1 ? log2_down(value - 1) + 1 : 0;
}

/* How many peers a rank deals with in one round of a pattern that involves them all. */
enum {
    PEER_WINDOW = 8,
    STAGED_BYTES = 1 << 20
};

/* How many messages of `count` elements a round may reduce into one target. All but one may have to
 * be staged until it is their turn. */
static inline int reductions_per_round(const struct shape *shape, size_t count)
{
    return (int)(STAGED_BYTES / scratch_element_bytes(shape) / (count + !count)) + 1;
}

struct window {
    int first, end;
};

static inline struct window window_of(int k, int peers)
{
    return (struct window){ k * PEER_WINDOW, int_min((k + 1) * PEER_WINDOW, peers) };
}

static inline int window_rounds(int peers)
{
    return divide_up(peers, PEER_WINDOW);
}
