// The quantised blocks as they lie in a file. `scale` and `minimum` are IEEE halves. decode.c gives their meaning.
#pragma once

#include <stdint.h>

typedef struct {
    uint16_t scale;
    uint8_t nibbles[16];
} em_block_q4_0; // IQ4_NL too
_Static_assert(sizeof(em_block_q4_0) == 18, "Q4_0");

typedef struct {
    uint16_t scale, minimum;
    uint8_t nibbles[16];
} em_block_q4_1;
_Static_assert(sizeof(em_block_q4_1) == 20, "Q4_1");

typedef struct {
    uint16_t scale;
    uint8_t high_bits[4], nibbles[16];
} em_block_q5_0;
_Static_assert(sizeof(em_block_q5_0) == 22, "Q5_0");

typedef struct {
    uint16_t scale, minimum;
    uint8_t high_bits[4], nibbles[16];
} em_block_q5_1;
_Static_assert(sizeof(em_block_q5_1) == 24, "Q5_1");

typedef struct {
    uint16_t scale;
    int8_t codes[32];
} em_block_q8_0;
_Static_assert(sizeof(em_block_q8_0) == 34, "Q8_0");

typedef struct {
    uint8_t exponent, nibbles[16];
} em_block_mxfp4;
_Static_assert(sizeof(em_block_mxfp4) == 17, "MXFP4");

typedef struct {
    uint8_t group_scales[4], nibbles[32];
} em_block_nvfp4;
_Static_assert(sizeof(em_block_nvfp4) == 36, "NVFP4");

// The blocks below hold 256 weights each.

typedef struct {
    uint8_t group_scales[16], bit_pairs[64];
    uint16_t scale, minimum;
} em_block_q2_k;
_Static_assert(sizeof(em_block_q2_k) == 84, "Q2_K");

typedef struct {
    uint8_t high_bits[32], bit_pairs[64], group_scales[12];
    uint16_t scale;
} em_block_q3_k;
_Static_assert(sizeof(em_block_q3_k) == 110, "Q3_K");

typedef struct {
    uint16_t scale, minimum;
    uint8_t group_scales[12], nibbles[128];
} em_block_q4_k;
_Static_assert(sizeof(em_block_q4_k) == 144, "Q4_K");

typedef struct {
    uint16_t scale, minimum;
    uint8_t group_scales[12], high_bits[32], nibbles[128];
} em_block_q5_k;
_Static_assert(sizeof(em_block_q5_k) == 176, "Q5_K");

typedef struct {
    uint8_t nibbles[128], bit_pairs[64];
    int8_t group_scales[16];
    uint16_t scale;
} em_block_q6_k;
_Static_assert(sizeof(em_block_q6_k) == 210, "Q6_K");

typedef struct {
    uint16_t scale, group_scales_high;
    uint8_t group_scales[4], nibbles[128];
} em_block_iq4_xs;
_Static_assert(sizeof(em_block_iq4_xs) == 136, "IQ4_XS");

typedef struct {
    uint8_t bit_pairs[64];
    uint16_t scale;
} em_block_tq2_0;
_Static_assert(sizeof(em_block_tq2_0) == 66, "TQ2_0");

// In the grid types, an entry indexes a codebook of runs of 8 weights (IQ3: of 4).

typedef struct {
    uint16_t scale;
    struct {
        uint8_t entries[4], signs_and_scale[4];
    } groups[8];
} em_block_iq2_xxs;
_Static_assert(sizeof(em_block_iq2_xxs) == 66, "IQ2_XXS");

typedef struct {
    uint16_t scale, entries_and_signs[32];
    uint8_t group_scales[8];
} em_block_iq2_xs;
_Static_assert(sizeof(em_block_iq2_xs) == 74, "IQ2_XS");

typedef struct {
    uint16_t scale;
    uint8_t entries[32], signs[32], entries_high[8], group_scales[8];
} em_block_iq2_s;
_Static_assert(sizeof(em_block_iq2_s) == 82, "IQ2_S");

typedef struct {
    uint16_t scale;
    uint8_t entries[64], signs_and_scale[8][4];
} em_block_iq3_xxs;
_Static_assert(sizeof(em_block_iq3_xxs) == 98, "IQ3_XXS");

typedef struct {
    uint16_t scale;
    uint8_t entries[64], entries_high[8], signs[32], group_scales[4];
} em_block_iq3_s;
_Static_assert(sizeof(em_block_iq3_s) == 110, "IQ3_S");

typedef struct {
    uint16_t scale;
    uint8_t entries[32];
    uint16_t groups[8]; // four times three high bits of an entry, three of scale, and the sign of the shift
} em_block_iq1_s;
_Static_assert(sizeof(em_block_iq1_s) == 50, "IQ1_S");

typedef struct {
    uint8_t entries[32], entries_high[16];
    uint16_t group_scales[4]; // the top nibbles together are the block's scale
} em_block_iq1_m;
_Static_assert(sizeof(em_block_iq1_m) == 56, "IQ1_M");

static inline uint16_t em_iq1_m_scale(const em_block_iq1_m *block) {
    const uint16_t *parts = block->group_scales;
    return (uint16_t)(parts[0] >> 12 | (parts[1] >> 12) << 4 | (parts[2] >> 12) << 8 | (parts[3] >> 12) << 12);
}
