/* Conversions between float and the 16-bit types, rounding to nearest even. They have no branches,
 * so that loops over them vectorise. */
#pragma once

#include <stdint.h>

/* The GPU kernels use these functions too. */
#ifndef HALF_FUNCTION
#define HALF_FUNCTION static inline
#endif

HALF_FUNCTION uint32_t float_bits(float value)
{
    uint32_t bits;

    __builtin_memcpy(&bits, &value, sizeof(bits));
    return bits;
}

HALF_FUNCTION float float_from_bits(uint32_t bits)
{
    float value;

    __builtin_memcpy(&value, &bits, sizeof(value));
    return value;
}

HALF_FUNCTION uint32_t bits_select(int condition, uint32_t if_true, uint32_t if_false)
{
    uint32_t mask = -(uint32_t)condition;

    return (if_true & mask) | (if_false & ~mask);
}

HALF_FUNCTION float bfloat16_widen(uint16_t value)
{
    return float_from_bits((uint32_t)value << 16);
}

/* Gives the bfloat16 in the upper half. A NaN must be the quiet one without a payload, as the
 * kernels make it. */
HALF_FUNCTION uint32_t bfloat16_round(float value)
{
    uint32_t bits = float_bits(value);

    return bits + 0x7fff + (bits >> 16 & 1);
}

HALF_FUNCTION uint16_t bfloat16_narrow(float value)
{
    return (uint16_t)(bfloat16_round(value) >> 16);
}

HALF_FUNCTION float float16_widen(uint16_t value)
{
    int32_t magnitude = value & 0x7fff;
    uint32_t rebias = bits_select(magnitude >= 0x7c00, 255 - 31, 127 - 15) << 23;
    uint32_t normal = ((uint32_t)magnitude << 13) + rebias;
    uint32_t subnormal = float_bits((float)magnitude * 0x1p-24F);

    return float_from_bits((uint32_t)(value & 0x8000) << 16 |
                           bits_select(magnitude < 0x400, subnormal, normal));
}

HALF_FUNCTION uint16_t float16_narrow(float value)
{
    int32_t magnitude = (int32_t)(float_bits(value) & 0x7fffffff);
    uint32_t rounded = (uint32_t)magnitude + 0xfff + (magnitude >> 13 & 1);
    uint32_t bits = (rounded >> 13) - ((127 - 15) << 10);
    /* Next to 0.5, floats are as far apart as subnormals are, so the addition does the rounding. */
    uint32_t subnormal = float_bits(float_from_bits(magnitude) + 0.5F) - float_bits(0.5F);

    bits = bits_select(magnitude < (127 - 14) << 23, subnormal, bits);
    bits = bits_select(magnitude >= (127 + 16) << 23, 0x7c00, bits);
    bits = bits_select(magnitude > 0x7f800000, 0x7e00, bits);
    return (uint16_t)((float_bits(value) >> 16 & 0x8000) | bits);
}
