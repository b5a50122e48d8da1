/* A call's arguments, and its signature: a packed summary of the collective, type, operation, root,
 * count and algorithm. Every message carries the signature, so that ranks that make different calls
 * find out (see fault/mismatch.h). */
#pragma once

#include <stdint.h>

#include "algo/algorithm.h"
#include "proto/frame.h"
#include "reduce/reduce.h"

/* Every call zeroes one. From 96 bytes on, GCC does that by `rep stos`, which takes 10 ns. */
struct call {
    enum collective collective;
    gcoll_type type;
    gcoll_op op;
    int root; /* or the peer */
    int tag;  /* of a send or receive */
    bool in_place, on_device;
    size_t count; /* of the largest block */
    const void *in;
    void *out;
    struct blocks in_blocks, out_blocks;
    const struct call
        *stands_for; /* if the call only prepares for another, whose signature it bears */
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

/* `call` packs the collective, type, operation and root. `count_word` packs the count, the
 * algorithm's index, and whether the buffers are on a device. */
struct signature {
    uint32_t call;
    uint64_t count_word;
};

static inline enum collective signature_collective(struct signature signature)
{
    return signature.call & 15;
}

/* The `call` field of the call's signature. */
uint32_t call_word(const struct call *call);

/* Equal on all ranks that make the same call, on a communicator of this size. */
struct signature call_signature(const struct call *call, int size,
                                const struct algorithm *algorithm);

/* The count in a signature's `count_word`, without the algorithm. */
size_t count_of_word(uint64_t count_word);

/* Whether the message belongs to a different call. An alltoallv's count is ignored, because it is
 * only that of the message's block. */
bool signature_differs(struct signature own, const struct envelope *theirs);

enum {
    CALL_TEXT_BYTES = 160
};

/* As in "reduce(count 8, float32, sum, root 2)", and with the algorithm if that is all that differs
 * from `other`. */
void signature_describe(struct signature signature, struct signature other,
                        char text[CALL_TEXT_BYTES]);
