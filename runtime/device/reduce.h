/* Reductions in host memory.
 *
 * Every operation is commutative to the bit: there is one NaN, and -0 ranks below +0. So two ranks
 * that combine the same operands agree, whichever they call the first and whatever their CPUs. */
#pragma once

#include <stddef.h>

#include "gcoll.h"

enum {
    TYPE_COUNT = GCOLL_FLOAT64 + 1,
    OP_COUNT = GCOLL_BXOR + 1
};

/* Any alignment. `result` is `a`, is `b`, or overlaps neither. */
typedef void reduce_function(void *result, const void *a, const void *b, size_t count);
typedef void divide_function(void *data, size_t count, int divisor);

struct reduce_kernels {
    const char *name;
    reduce_function *reduce[TYPE_COUNT][OP_COUNT]; /* NULL where the type lacks the operation */
    divide_function *divide[TYPE_COUNT];
};

/* The kernel sets that this CPU can run, the fastest first; NULL past the last. */
const struct reduce_kernels *reduce_kernels(int index);

static inline size_t type_bytes(gcoll_type type)
{
    static const unsigned char bytes[TYPE_COUNT] = { 1, 1, 4, 4, 8, 8, 2, 2, 4, 8 };

    return bytes[type];
}

const char *type_name(gcoll_type type);
const char *op_name(gcoll_op op);
