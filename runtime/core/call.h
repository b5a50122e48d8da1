/* What a rank says of its call in every message, so that ranks that disagree find out. */
#pragma once

#include <stdint.h>

#include "algo/algorithm.h"
#include "reduce/reduce.h"
#include "transport/transport.h"

/* As an envelope's step, which no round of a collective has. */
#define STEP_POINT_TO_POINT UINT32_MAX

struct call {
    enum collective collective;
    gcoll_type type;
    gcoll_op op;
    int root;     /* or the peer */
    int tag;      /* of a send or receive */
    size_t count; /* of the largest block */
    bool in_place, on_device;
    const void *in;
    void *out;
    struct blocks in_blocks, out_blocks;
};

static inline bool collective_is_point_to_point(enum collective collective)
{
    return collective >= COLLECTIVE_SEND;
}

static inline bool collective_reduces(enum collective collective)
{
    return collective >= COLLECTIVE_REDUCE && collective <= COLLECTIVE_REDUCE_SCATTER;
}

static inline bool collective_is_rooted(enum collective collective)
{
    return collective == COLLECTIVE_BROADCAST || collective == COLLECTIVE_REDUCE ||
           collective == COLLECTIVE_GATHER || collective == COLLECTIVE_SCATTER;
}

static inline bool call_accumulates(const struct call *call, int size)
{
    return collective_reduces(call->collective) &&
           reduction_accumulates(call->type, call->op, size);
}

struct signature {
    uint32_t call;
    uint64_t extent;
};

static inline enum collective signature_collective(struct signature signature)
{
    return signature.call & 15;
}

/* The `call` of its signature. */
uint32_t call_word(const struct call *call);

/* Equal on all ranks that make the same call, on a communicator of this size. */
struct signature call_signature(const struct call *call, int size,
                                const struct algorithm *algorithm);

/* The count that an extent holds beside the algorithm. */
size_t extent_count(uint64_t extent);

/* Whether the message is of another call. In an alltoallv its count is only that of its block. */
bool signature_differs(struct signature own, const struct envelope *theirs);

enum {
    CALL_TEXT_BYTES = 160
};

/* As in "reduce(count 8, float32, sum, root 2)", and with the algorithm if that is all that differs
 * from `other`. */
void signature_describe(struct signature signature, struct signature other,
                        char text[CALL_TEXT_BYTES]);
