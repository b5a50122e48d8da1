/* Partial results, for the reductions that must not round or overflow on the way.
 *
 *   float16, bfloat16   SUM, PROD, AVG   float32
 *   float32, float64    AVG              the same type
 *   8-bit integers      AVG              int32
 *   32-bit integers     AVG              int64
 *   64-bit integers     AVG              two int64, which sum the upper and lower 32 bits
 *
 * For AVG, floats are first multiplied by a power of two, which is exact, so that their sum is no
 * larger than their mean. The host's kernels and the GPU's share this file. */
#pragma once

#include "gcoll.h"
#include "reduce/half.h"

/* The form of a reduction step is 0 if it is done in the elements' own type. Otherwise it says
 * which of its buffers hold partial results. A result that is not partial is final. */
enum {
    FORM_ACCUMULATES = 1,
    FORM_PARTIAL_RESULT = 2,
    FORM_PARTIAL_A = 4,
    FORM_PARTIAL_B = 8
};

struct accumulation {
    uint32_t form;
    int32_t ranks; /* whose elements make a final result */
};

struct limbs {
    int64_t upper, lower;
};

HALF_FUNCTION float average_scale(int ranks)
{
    uint32_t exponent = 127;

    for (int covered = 1; covered < ranks; covered *= 2)
        exponent--;
    return float_from_bits(exponent << 23);
}

/* Long division, truncated toward zero. The quotient's bits serve both signs of type. */
HALF_FUNCTION uint64_t limbs_average(struct limbs sum, int ranks)
{
    int64_t upper = sum.upper + (sum.lower >> 32);
    int64_t upper_quotient = upper / ranks - (upper % ranks < 0);
    int64_t rest = (upper - upper_quotient * ranks) << 32 | (sum.lower & 0xffffffff);

    return ((uint64_t)upper_quotient << 32) + (uint64_t)(rest / ranks) +
           (upper < 0 && rest % ranks);
}
