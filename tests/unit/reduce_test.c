/* Every kernel set that this CPU can run, against plain arithmetic on random bit patterns. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "reduce/half.h"
#include "reduce/reduce.h"
#include "util/bits.h"

enum {
    COUNT = 1003,
    MAX_RANKS = 300
};

static double half_value(uint16_t bits, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1, exponent = (bits & 0x7fff) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = exponent == top ? (fraction ? NAN : INFINITY)
                                       : ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                                               (exponent ? exponent : 1) - top / 2 - fraction_bits);

    return bits & 0x8000 ? -magnitude : magnitude;
}

static double float_load(gcoll_type type, uint64_t bits)
{
    double precise;

    memcpy(&precise, &bits, sizeof(precise));
    return type == GCOLL_FLOAT64   ? precise
           : type == GCOLL_FLOAT32 ? float_from_bits((uint32_t)bits)
                                   : half_value((uint16_t)bits, type == GCOLL_FLOAT16 ? 10 : 7);
}

static double float_round(gcoll_type type, double value)
{
    int fraction_bits = type == GCOLL_FLOAT16 ? 10 : 7, bias = type == GCOLL_FLOAT16 ? 15 : 127;

    if (type >= GCOLL_FLOAT32 || !isfinite(value) || value == 0)
        return type == GCOLL_FLOAT32 ? (float)value : value;
    int unit = (ilogb(value) > 1 - bias ? ilogb(value) : 1 - bias) - fraction_bits;
    double rounded = ldexp(nearbyint(ldexp(value, -unit)), unit);

    return fabs(rounded) >= ldexp(2, bias) ? copysign(INFINITY, value) : rounded;
}

static double float_expected(gcoll_op op, double a, double b)
{
    bool first_is_less = a < b || (a == b && signbit(a));

    if (op == GCOLL_MIN || op == GCOLL_MAX)
        return isnan(a) || isnan(b) ? NAN : first_is_less == (op == GCOLL_MIN) ? a : b;
    return op == GCOLL_PROD ? a * b : a + b;
}

static uint64_t integer_expected(gcoll_type type, gcoll_op op, uint64_t a, uint64_t b)
{
    int width = 8 * (int)type_bytes(type);
    uint64_t sign = type % 2 == 0 ? bit(width - 1) : 0;
    bool less = (a ^ sign) < (b ^ sign);
    const uint64_t outcomes[OP_COUNT] = { a + b, a * b, less ? a : b, less ? b : a,
                                          a + b, a & b, a | b,        a ^ b };

    return outcomes[op] & UINT64_MAX >> (64 - width);
}

static uint64_t bits_at(const char *buffer, size_t width, int index)
{
    uint64_t bits = 0;

    memcpy(&bits, buffer + index * width, width);
    return bits;
}

/* Many are zeros of either sign, or NaNs with payloads. */
static void operands_fill(char *buffer, size_t width, uint64_t seed)
{
    for (int i = 0; i < COUNT; i++) {
        uint64_t random = id_derive(seed, i), sign = bit(8 * (int)width - 1);
        const uint64_t kinds[] = { random & sign, ~(random & (sign | 3)), random, random, random,
                                   random };

        memcpy(buffer + i * width, &kinds[id_derive(random, 0) % 6], width);
    }
}

static void kernel_check(reduce_function *reduce, gcoll_type type, gcoll_op op)
{
    static char memory[4][8 * COUNT + 16];
    char *a = memory[0] + 1, *b = memory[1] + 2, *result = memory[2] + 3, *swapped = memory[3];
    size_t width = type_bytes(type);

    operands_fill(a, width, 1);
    operands_fill(b, width, 2);
    result[COUNT * width] = 'x';
    reduce(result, a, b, COUNT);
    assert_int_equal(result[COUNT * width], 'x');
    for (int i = 0; i < COUNT; i++) {
        uint64_t first = bits_at(a, width, i), second = bits_at(b, width, i),
                 got = bits_at(result, width, i);
        double expected = float_round(
            type, float_expected(op, float_load(type, first), float_load(type, second)));

        if (type < GCOLL_FLOAT16)
            assert_int_equal(got, integer_expected(type, op, first, second));
        else if (isnan(expected) ? !isnan(float_load(type, got))
                                 : expected != float_load(type, got) ||
                                       !signbit(expected) != !signbit(float_load(type, got)))
            fail_msg("%s of %s: %a and %a gave %a", op_name(op), type_name(type),
                     float_load(type, first), float_load(type, second), float_load(type, got));
    }
    /* The portable set, the other way round, in place, and one element at a time. */
    memcpy(swapped, b, COUNT * width);
    for (int set = 0; reduce_kernels(set); set++)
        reduce = reduce_kernels(set)->reduce[type][op];
    for (int i = 0; i < COUNT; i++)
        reduce(swapped + i * width, swapped + i * width, a + i * width, 1);
    assert_memory_equal(swapped, result, COUNT * width);
}

static void kernels_are_right_and_agree_to_the_bit(void **state)
{
    (void)state;
    for (int set = 0; reduce_kernels(set); set++) {
        print_message("%s\n", reduce_kernels(set)->name);
        for (int type = 0; type < TYPE_COUNT; type++)
            for (int op = 0; op < (type < GCOLL_FLOAT16 ? OP_COUNT : GCOLL_BAND); op++)
                kernel_check(reduce_kernels(set)->reduce[type][op], type, op);
    }
}

static void every_float16_survives_widening(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        double value = half_value((uint16_t)bits, 10);
        float wide = float16_widen((uint16_t)bits);

        assert_true(isnan(value) ? isnan(wide) : wide == value && float16_narrow(wide) == bits);
    }
}

/* Reduces the ranks' elements as a chain does. */
static void chain_reduce(const struct reduce_kernels *kernels, gcoll_type type, gcoll_op op,
                         char (*inputs)[8 * COUNT + 8], int ranks, char *result)
{
    static struct limbs partial[COUNT];

    for (int rank = 1; rank < ranks; rank++) {
        unsigned form = FORM_ACCUMULATES | (rank > 1 ? FORM_PARTIAL_A : 0) |
                        (rank < ranks - 1 ? FORM_PARTIAL_RESULT : 0);

        accumulate(kernels, type, op, (struct accumulation){ form, ranks },
                   rank < ranks - 1 ? (char *)partial : result,
                   rank > 1 ? (char *)partial : inputs[0] + 1, inputs[rank] + 1, COUNT);
    }
}

static uint64_t integer_mean(gcoll_type type, char (*inputs)[8 * COUNT + 8], int ranks, int index)
{
    int width = 8 * (int)type_bytes(type);
    __int128 sum = 0;

    for (int rank = 0; rank < ranks; rank++) {
        uint64_t bits = bits_at(inputs[rank] + 1, type_bytes(type), index);

        sum += type % 2 == 0 && bits_have(bits, width - 1) ? bits - ((__int128)1 << width) : bits;
    }
    return (uint64_t)(sum / ranks) & UINT64_MAX >> (64 - width);
}

static void an_integer_average_is_the_true_mean_truncated(void **state)
{
    static char inputs[MAX_RANKS][8 * COUNT + 8], result[8 * COUNT + 8];
    const int sizes[] = { 2, 3, 7, MAX_RANKS };

    (void)state;
    for (int trial = 0; reduce_kernels(trial / 24); trial++) {
        gcoll_type type = trial % 6;
        int ranks = sizes[trial / 6 % 4];

        /* Equal inputs make the largest sums. */
        for (int rank = 0; rank < ranks; rank++)
            operands_fill(inputs[rank] + 1, type_bytes(type), rank % 100 < 7 ? rank : 0);
        chain_reduce(reduce_kernels(trial / 24), type, GCOLL_AVG, inputs, ranks, result + 3);
        for (int i = 0; i < COUNT; i++)
            assert_int_equal(bits_at(result + 3, type_bytes(type), i),
                             integer_mean(type, inputs, ranks, i));
    }
}

/* Random bits give every magnitude, and the first is the largest finite one. */
static void a_float_average_of_equal_elements_is_that_element(void **state)
{
    static char inputs[MAX_RANKS][8 * COUNT + 8], result[8 * COUNT], first_result[8 * COUNT];
    const uint64_t largest[] = { 0x7bff, 0x7f7f, 0x7f7fffff, 0x7fefffffffffffff };
    const double smallest[] = { 0, 0, 0x1p-117, 0x1p-1013 }, error[] = { 0, 0, 0x1p-15, 0x1p-44 };

    (void)state;
    for (int trial = 0; trial < 4 * 20; trial++) {
        int kind = trial % 4, ranks = trial < 4 ? MAX_RANKS : 1 + trial / 4;
        gcoll_type type = GCOLL_FLOAT16 + kind;
        size_t width = type_bytes(type);

        for (int rank = 0; rank < ranks; rank++) {
            operands_fill(inputs[rank] + 1, width, trial);
            memcpy(inputs[rank] + 1, &largest[kind], width);
        }
        chain_reduce(reduce_kernels(0), type, GCOLL_AVG, inputs, ranks, first_result);
        for (int set = 1; reduce_kernels(set); set++) {
            chain_reduce(reduce_kernels(set), type, GCOLL_AVG, inputs, ranks, result);
            assert_memory_equal(result, first_result, COUNT * width);
        }
        for (int i = 0; i < COUNT; i++) {
            double given = float_load(type, bits_at(inputs[0] + 1, width, i));
            double mean = float_load(type, bits_at(first_result, width, i));

            if (isnan(given) ? !isnan(mean)
                             : mean != given && !(fabs(mean - given) <=
                                                  fmax(fabs(given), smallest[kind]) * error[kind]))
                fail_msg("the mean of %d %s of %a is %a", ranks, type_name(type), given, mean);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_right_and_agree_to_the_bit),
        cmocka_unit_test(every_float16_survives_widening),
        cmocka_unit_test(an_integer_average_is_the_true_mean_truncated),
        cmocka_unit_test(a_float_average_of_equal_elements_is_that_element),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
