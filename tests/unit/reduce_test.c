/* Every kernel set that this CPU can run, against plain arithmetic on random bit patterns. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "device/half.h"
#include "device/reduce.h"
#include "step/bits.h"

enum {
    COUNT = 1003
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

static void integer_averages_truncate_toward_zero(void **state)
{
    int8_t narrow[] = { -7, 7, -128 };
    uint8_t unsigned_narrow[] = { 255 };
    int64_t wide[] = { -7 };

    (void)state;
    reduce_kernels(0)->divide[GCOLL_INT8](narrow, 3, 2);
    reduce_kernels(0)->divide[GCOLL_UINT8](unsigned_narrow, 1, 300);
    reduce_kernels(0)->divide[GCOLL_INT64](wide, 1, 2);
    assert_memory_equal(narrow, ((int8_t[]){ -3, 3, -64 }), 3);
    assert_int_equal(unsigned_narrow[0], 0);
    assert_true(wide[0] == -3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_right_and_agree_to_the_bit),
        cmocka_unit_test(every_float16_survives_widening),
        cmocka_unit_test(integer_averages_truncate_toward_zero),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
