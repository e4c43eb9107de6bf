// Conversions between float32 and the narrow floats that files and the cache hold.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float em_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t em_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float em_from_f16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00)
        return em_float_from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x0400)
        return em_float_from_bits(sign | em_float_bits((float)magnitude * 0x1p-24F));
    return em_float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

// Rounds to nearest, ties to even. It saturates, since one infinity in the cache would spoil all later tokens.
static inline uint16_t em_to_f16(float value) {
    const uint16_t sign = (em_float_bits(value) >> 16) & 0x8000;
    const float magnitude = fabsf(value);
    if (isnan(value))
        return sign | 0x7E00;
    if (magnitude >= 65504.0F)
        return sign | 0x7BFF;
    if (magnitude < 0x1p-14F) // beside 0.5, a float's last bit is worth the smallest half
        return sign | (uint16_t)(em_float_bits(magnitude + 0.5F) - em_float_bits(0.5F));
    const uint32_t bits = em_float_bits(magnitude) - ((127 - 15) << 23);
    return sign | (uint16_t)((bits + 0x0FFF + ((bits >> 13) & 1)) >> 13);
}

static inline float em_from_bf16(uint16_t upper_half) {
    return em_float_from_bits((uint32_t)upper_half << 16);
}

// NVFP4's scale. As in ggml, the sign bit is ignored and 0x7F, which is no number, reads as 0.
static inline float em_from_e4m3(uint8_t code) {
    const int exponent = (code >> 3) & 15;
    const int fraction = code & 7;
    if (code == 0x7F)
        return 0;
    if (exponent == 0)
        return (float)fraction * 0x1p-9F;
    return em_float_from_bits((uint32_t)(exponent + 127 - 7) << 23 | (uint32_t)fraction << 20);
}
