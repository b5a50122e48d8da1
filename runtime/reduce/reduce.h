/* Reductions in host memory: a kernel for each type and operation, and the sizes of the types.
 *
 * Every operation is commutative to the bit: there is one NaN, and -0 ranks below +0. So two ranks
 * that combine the same operands agree, whichever they call the first and whatever their CPUs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "reduce/partial.h"

enum {
    TYPE_COUNT = GCOLL_FLOAT64 + 1,
    OP_COUNT = GCOLL_BXOR + 1
};

/* Any alignment. `result` is `a`, is `b`, or overlaps neither. */
typedef void reduce_function(void *result, const void *a, const void *b, size_t count);
/* From elements to partial results, or back. `ranks` is 1 unless the operation is AVG. */
typedef void convert_function(void *to, const void *from, size_t count, int ranks);

struct reduce_kernels {
    const char *name;
    reduce_function *reduce[TYPE_COUNT][OP_COUNT]; /* NULL where the type lacks the operation */
    convert_function *widen[TYPE_COUNT], *finish[TYPE_COUNT];
};

/* The kernel sets that this CPU can run, the fastest first; NULL past the last. */
const struct reduce_kernels *reduce_kernels(int index);

static inline size_t type_bytes(gcoll_type type)
{
    static const unsigned char bytes[TYPE_COUNT] = { 1, 1, 4, 4, 8, 8, 2, 2, 4, 8 };

    return bytes[type];
}

/* The type of the numbers that a partial result is made of. */
static inline gcoll_type partial_type(gcoll_type type)
{
    return type <= GCOLL_UINT8     ? GCOLL_INT32
           : type <= GCOLL_UINT64  ? GCOLL_INT64
           : type <= GCOLL_FLOAT32 ? GCOLL_FLOAT32
                                   : type;
}

static inline size_t partial_numbers(gcoll_type type)
{
    return type == GCOLL_INT64 || type == GCOLL_UINT64 ? 2 : 1;
}

static inline size_t partial_bytes(gcoll_type type)
{
    return type_bytes(partial_type(type)) * partial_numbers(type);
}

/* Whether the reduction needs partial results. A single sum or product does not, because it rounds
 * only once anyway. */
static inline bool reduction_accumulates(gcoll_type type, gcoll_op op, int ranks)
{
    bool is_half = type == GCOLL_FLOAT16 || type == GCOLL_BFLOAT16;

    return op == GCOLL_AVG ? ranks > 1 : is_half && op <= GCOLL_PROD && ranks > 2;
}

/* One step of a reduction that needs partial results. Without `a`, only converts `b`. */
void accumulate(const struct reduce_kernels *kernels, gcoll_type type, gcoll_op op,
                struct accumulation how, void *result, const void *a, const void *b, size_t count);

const char *type_name(gcoll_type type);
const char *op_name(gcoll_op op);
