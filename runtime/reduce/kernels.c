/* The CPU's reduction loops, for every type and operation. This file is compiled once for each
 * instruction set, and the compiler vectorises the loops. */
#include <math.h>
#include <stdint.h>

#include "reduce/half.h"
#include "reduce/reduce.h"

#if defined(KERNELS_AVX512)
#define KERNELS reduce_avx512
#define KERNELS_NAME "avx512"
#elif defined(KERNELS_AVX2)
#define KERNELS reduce_avx2
#define KERNELS_NAME "avx2"
#else
#define KERNELS reduce_portable
#define KERNELS_NAME "portable"
#endif

#ifdef __F16C__
#include <immintrin.h>
#endif

/* The result either is an operand or overlaps none, so no element depends on another. */
#ifdef __clang__
#define EACH_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define EACH_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define UNALIGNED __attribute__((aligned(1), may_alias))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define KERNEL(name, type, expression)                                                             \
    static void name(void *result, const void *first, const void *second, size_t count)            \
    {                                                                                              \
        typedef type element UNALIGNED;                                                            \
        EACH_INDEPENDENT                                                                           \
        for (size_t i = 0; i < count; i++) {                                                       \
            type a = ((const element *)first)[i], b = ((const element *)second)[i];                \
            ((element *)result)[i] = (type)(expression);                                           \
        }                                                                                          \
    }

#define CONVERTER(name, to_type, from_type, expression)                                            \
    static void name(void *to, const void *from, size_t count, int n)                              \
    {                                                                                              \
        typedef to_type target UNALIGNED;                                                          \
        typedef from_type source UNALIGNED;                                                        \
        const float scale = average_scale(n);                                                      \
        (void)scale;                                                                               \
        EACH_INDEPENDENT                                                                           \
        for (size_t i = 0; i < count; i++) {                                                       \
            from_type a = ((const source *)from)[i];                                               \
            ((target *)to)[i] = (to_type)(expression);                                             \
        }                                                                                          \
    }

#define INTEGER_CONVERTERS(name, type, partial)                                                    \
    CONVERTER(widen_##name, partial, type, a)                                                      \
    CONVERTER(finish_##name, type, partial, a / n)

#define LIMB_WIDENER(name, type)                                                                   \
    static void name(void *to, const void *from, size_t count, int n)                              \
    {                                                                                              \
        typedef type source UNALIGNED;                                                             \
        (void)n;                                                                                   \
        for (size_t i = 0; i < count; i++) {                                                       \
            type a = ((const source *)from)[i];                                                    \
            ((struct limbs *)to)[i] =                                                              \
                (struct limbs){ (int64_t)(a >> 32), (int64_t)(a & 0xffffffff) };                   \
        }                                                                                          \
    }

/* Signed sums and products use the unsigned loops, which wrap round to the same bits. */
#define INTEGER_KERNELS(bits)                                                                      \
    KERNEL(sum_##bits, uint##bits##_t, a + b)                                                      \
    KERNEL(prod_##bits, uint##bits##_t, (a) * (b))                                                 \
    KERNEL(min_i##bits, int##bits##_t, a < b ? a : b)                                              \
    KERNEL(max_i##bits, int##bits##_t, a > b ? a : b)                                              \
    KERNEL(min_u##bits, uint##bits##_t, a < b ? a : b)                                             \
    KERNEL(max_u##bits, uint##bits##_t, a > b ? a : b)                                             \
    KERNEL(band_##bits, uint##bits##_t, (a) & (b))                                                 \
    KERNEL(bor_##bits, uint##bits##_t, a | b)                                                      \
    KERNEL(bxor_##bits, uint##bits##_t, a ^ b)

/* Of two equal operands, such as -0 and +0, the minimum has a sign bit if either has. */
#define FLOAT_KERNELS(type, word)                                                                  \
    static inline type one_nan_##type(type value)                                                  \
    {                                                                                              \
        return isnan(value) ? (type)NAN : value;                                                   \
    }                                                                                              \
    static inline type least_##type(type a, type b)                                                \
    {                                                                                              \
        union {                                                                                    \
            type value;                                                                            \
            word bits;                                                                             \
        } x = { a < b ? a : b }, y = { b < a ? b : a };                                            \
        x.bits |= y.bits;                                                                          \
        return x.value;                                                                            \
    }                                                                                              \
    KERNEL(sum_##type, type, one_nan_##type(a + b))                                                \
    KERNEL(prod_##type, type, one_nan_##type((a) * (b)))                                           \
    KERNEL(min_##type, type, one_nan_##type(least_##type(a, b)))                                   \
    KERNEL(max_##type, type, one_nan_##type(-least_##type(-a, -b)))                                \
    CONVERTER(widen_##type, type, type, (a)*scale)                                                 \
    CONVERTER(finish_##type, type, type, one_nan_##type(a / ((type)n * scale)))
/* NOLINTEND(bugprone-macro-parentheses) */

INTEGER_KERNELS(8)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float, uint32_t)
FLOAT_KERNELS(double, uint64_t)
INTEGER_CONVERTERS(i8, int8_t, int32_t)
INTEGER_CONVERTERS(u8, uint8_t, int32_t)
INTEGER_CONVERTERS(i32, int32_t, int64_t)
INTEGER_CONVERTERS(u32, uint32_t, int64_t)
LIMB_WIDENER(widen_i64, int64_t)
LIMB_WIDENER(widen_u64, uint64_t)

static void finish_64(void *to, const void *from, size_t count, int n)
{
    typedef int64_t word UNALIGNED;
    const word *sums = from;

    for (size_t i = 0; i < count; i++)
        ((word *)to)[i] = (int64_t)limbs_average((struct limbs){ sums[2 * i], sums[2 * i + 1] }, n);
}

typedef uint16_t half UNALIGNED;

/* A message lies in another core's cache. A long loop body would fetch its lines one by one. */
static inline void head_prefetch(const char *message, size_t bytes)
{
    for (size_t at = 0; at < bytes && at < 2048; at += 64)
        __builtin_prefetch(message + at);
}

/* Two elements in each 32-bit word need no shuffles to be widened and narrowed. */
#define BFLOAT16_KERNEL(op, expression)                                                            \
    static inline uint32_t op##_upper_halves(uint32_t first, uint32_t second)                      \
    {                                                                                              \
        float a = float_from_bits(first & 0xffff0000), b = float_from_bits(second & 0xffff0000);   \
        return bfloat16_round(one_nan_float(expression));                                          \
    }                                                                                              \
    KERNEL(op##_pairs, uint32_t,                                                                   \
           (op##_upper_halves(a, b) & 0xffff0000) | op##_upper_halves(a << 16, b << 16) >> 16)     \
    static void op##_bfloat16(void *result, const void *a, const void *b, size_t count)            \
    {                                                                                              \
        head_prefetch(b, count * sizeof(half));                                                    \
        op##_pairs(result, a, b, count / 2);                                                       \
        if (count % 2)                                                                             \
            ((half *)result)[count - 1] =                                                          \
                op##_upper_halves((uint32_t)((const half *)a)[count - 1] << 16,                    \
                                  (uint32_t)((const half *)b)[count - 1] << 16) >>                 \
                16;                                                                                \
    }

BFLOAT16_KERNEL(sum, a + b)
BFLOAT16_KERNEL(prod, (a) * (b))
BFLOAT16_KERNEL(min, least_float(a, b))
BFLOAT16_KERNEL(max, -least_float(-a, -b))
CONVERTER(widen_bfloat16, float, uint16_t, bfloat16_widen(a) * scale)
CONVERTER(finish_bfloat16, uint16_t, float, bfloat16_narrow(one_nan_float(a / ((float)n * scale))))

/* float16 goes through float a block at a time, because the compiler does not use the instructions
 * that convert it. */
enum {
    BLOCK = 256
};

static void float16_block_widen(float *restrict to, const half *from, size_t count)
{
    size_t i = 0;

#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
#endif
    for (; i < count; i++)
        to[i] = float16_widen(from[i]);
}

static void float16_block_narrow(half *restrict to, const float *from, size_t count)
{
    size_t i = 0;

#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++)
        to[i] = float16_narrow(from[i]);
}

static void float16_reduce(reduce_function *reduce, half *result, const half *a, const half *b,
                           size_t count)
{
    _Alignas(64) float first[BLOCK], second[BLOCK];

    for (size_t done = 0; done < count; done += BLOCK) {
        size_t length = count - done < BLOCK ? count - done : BLOCK;

        float16_block_widen(first, a + done, length);
        float16_block_widen(second, b + done, length);
        reduce(first, first, second, length);
        float16_block_narrow(result + done, first, length);
    }
}

#define FLOAT16_KERNEL(op)                                                                         \
    static void op##_float16(void *result, const void *a, const void *b, size_t count)             \
    {                                                                                              \
        float16_reduce(op##_float, result, a, b, count);                                           \
    }

FLOAT16_KERNEL(sum)
FLOAT16_KERNEL(prod)
FLOAT16_KERNEL(min)
FLOAT16_KERNEL(max)

static void widen_float16(void *to, const void *from, size_t count, int n)
{
    float16_block_widen(to, from, count);
    if (n > 1)
        widen_float(to, to, count, n);
}

static void finish_float16(void *to, const void *from, size_t count, int n)
{
    _Alignas(64) float block[BLOCK];

    for (size_t done = 0; done < count; done += BLOCK) {
        size_t length = count - done < BLOCK ? count - done : BLOCK;

        finish_float(block, (const char *)from + done * sizeof(float), length, n);
        float16_block_narrow((half *)to + done, block, length);
    }
}

const struct reduce_kernels KERNELS = {
    .name = KERNELS_NAME,
    .reduce = {
        { sum_8, prod_8, min_i8, max_i8, sum_8, band_8, bor_8, bxor_8 },
        { sum_8, prod_8, min_u8, max_u8, sum_8, band_8, bor_8, bxor_8 },
        { sum_32, prod_32, min_i32, max_i32, sum_32, band_32, bor_32, bxor_32 },
        { sum_32, prod_32, min_u32, max_u32, sum_32, band_32, bor_32, bxor_32 },
        { sum_64, prod_64, min_i64, max_i64, sum_64, band_64, bor_64, bxor_64 },
        { sum_64, prod_64, min_u64, max_u64, sum_64, band_64, bor_64, bxor_64 },
        { sum_float16, prod_float16, min_float16, max_float16, sum_float16 },
        { sum_bfloat16, prod_bfloat16, min_bfloat16, max_bfloat16, sum_bfloat16 },
        { sum_float, prod_float, min_float, max_float, sum_float },
        { sum_double, prod_double, min_double, max_double, sum_double },
    },
    .widen = { widen_i8, widen_u8, widen_i32, widen_u32, widen_i64, widen_u64,
               widen_float16, widen_bfloat16, widen_float, widen_double },
    .finish = { finish_i8, finish_u8, finish_i32, finish_u32, finish_64, finish_64,
                finish_float16, finish_bfloat16, finish_float, finish_double },
};
