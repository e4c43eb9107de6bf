// What each weight format means: one formula for weight `i` of a block. Every faster decoder is judged by these.
#include "format/blocks.h"
#include "format/codebooks.h"
#include "format/codecs.h"
#include "format/half.h"

static int bits(uint32_t word, int first, int count) {
    return (int)(word >> first) & ((1 << count) - 1);
}

static uint32_t word_of(const uint8_t bytes[4]) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// Runs of 2 * `span` weights share `span` bytes: first the low nibbles, then the high ones.
static int nibble(const uint8_t *bytes, int i, int span) {
    return bits(bytes[span * (i / (2 * span)) + i % span], 4 * (i / span % 2), 4);
}

// Runs of 128 weights share 32 bytes, two bits at a time.
static int bit_pair(const uint8_t *bytes, int i) {
    return bits(bytes[32 * (i / 128) + i % 32], 2 * (i / 32 % 4), 2);
}

static int sign(uint32_t word, int bit) {
    return bits(word, bit, 1) ? -1 : 1;
}

// Seven stored signs of eight; the last makes the number of minuses even.
static int even_sign(uint32_t seven_bits, int j) {
    return sign(seven_bits | (uint32_t)__builtin_parity(seven_bits) << 7, j);
}

static int grid_value(uint64_t entry, int j) {
    return (int8_t)(entry >> (8 * j));
}

static float q4_0(const em_block_q4_0 *block, int i) {
    return em_from_f16(block->scale) * (float)(nibble(block->nibbles, i, 16) - 8);
}

static float q4_1(const em_block_q4_1 *block, int i) {
    return em_from_f16(block->scale) * (float)nibble(block->nibbles, i, 16) + em_from_f16(block->minimum);
}

static int five_bits(const uint8_t *nibbles, const uint8_t *high_bits, int i) {
    return nibble(nibbles, i, 16) + 16 * bits(word_of(high_bits), i, 1);
}

static float q5_0(const em_block_q5_0 *block, int i) {
    return em_from_f16(block->scale) * (float)(five_bits(block->nibbles, block->high_bits, i) - 16);
}

static float q5_1(const em_block_q5_1 *block, int i) {
    const int code = five_bits(block->nibbles, block->high_bits, i);
    return em_from_f16(block->scale) * (float)code + em_from_f16(block->minimum);
}

static float q8_0(const em_block_q8_0 *block, int i) {
    return em_from_f16(block->scale) * (float)block->codes[i];
}

static float q2_k(const em_block_q2_k *block, int i) {
    const uint8_t group = block->group_scales[i / 16];
    return em_from_f16(block->scale) * (float)(bits(group, 0, 4) * bit_pair(block->bit_pairs, i)) -
           em_from_f16(block->minimum) * (float)bits(group, 4, 4);
}

static float q3_k(const em_block_q3_k *block, int i) {
    const int group = i / 16;
    const int scale_high = bits(block->group_scales[8 + group % 4], 2 * (group / 4), 2);
    const int scale = nibble(block->group_scales, group, 8) + 16 * scale_high - 32;
    const int code = bit_pair(block->bit_pairs, i) + 4 * bits(block->high_bits[i % 32], i / 32, 1) - 4;
    return em_from_f16(block->scale) * (float)(scale * code);
}

// Q4_K and Q5_K pack a 6-bit scale (`field` 0) and a 6-bit minimum (`field` 1) for each of 8 groups into 12 bytes.
static int six_bit_field(const uint8_t *packed, int group, int field) {
    if (group < 4)
        return bits(packed[4 * field + group], 0, 6);
    return bits(packed[group + 4], 4 * field, 4) + 16 * bits(packed[4 * field + group - 4], 6, 2);
}

static float scaled_less_minimum(uint16_t scale, uint16_t minimum, const uint8_t *packed, int group, int code) {
    return em_from_f16(scale) * (float)(six_bit_field(packed, group, 0) * code) -
           em_from_f16(minimum) * (float)six_bit_field(packed, group, 1);
}

static float q4_k(const em_block_q4_k *block, int i) {
    const int code = nibble(block->nibbles, i, 32);
    return scaled_less_minimum(block->scale, block->minimum, block->group_scales, i / 32, code);
}

static float q5_k(const em_block_q5_k *block, int i) {
    const int code = nibble(block->nibbles, i, 32) + 16 * bits(block->high_bits[i % 32], i / 32, 1);
    return scaled_less_minimum(block->scale, block->minimum, block->group_scales, i / 32, code);
}

static float q6_k(const em_block_q6_k *block, int i) {
    const int code = nibble(block->nibbles, i, 64) + 16 * bit_pair(block->bit_pairs, i) - 32;
    const int scaled_code = block->group_scales[i / 16] * code;
    return em_from_f16(block->scale) * (float)scaled_code;
}

static float iq4_nl(const em_block_q4_0 *block, int i) {
    return em_from_f16(block->scale) * (float)em_values_iq4[nibble(block->nibbles, i, 16)];
}

static float iq4_xs(const em_block_iq4_xs *block, int i) {
    const int group = i / 32;
    const int scale = nibble(block->group_scales, group, 1) + 16 * bits(block->group_scales_high, 2 * group, 2) - 32;
    return em_from_f16(block->scale) * (float)(scale * em_values_iq4[nibble(block->nibbles, i, 16)]);
}

static float mxfp4(const em_block_mxfp4 *block, int i) {
    const int exponent = block->exponent;
    const float half_scale = em_float_from_bits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1U) << 23);
    return half_scale * (float)em_values_e2m1_doubled[nibble(block->nibbles, i, 16)];
}

static float nvfp4(const em_block_nvfp4 *block, int i) {
    const float half_scale = em_from_e4m3(block->group_scales[i / 16]) / 2;
    return half_scale * (float)em_values_e2m1_doubled[nibble(block->nibbles, i, 8)];
}

static float tq2_0(const em_block_tq2_0 *block, int i) {
    return em_from_f16(block->scale) * (float)(bit_pair(block->bit_pairs, i) - 1);
}

// The grid types store a group's scale s as the odd number 2s + 1.
static float odd_scale(uint16_t block_scale, int group_scale) {
    return em_from_f16(block_scale) * (float)(2 * group_scale + 1);
}

static float iq2_xxs(const em_block_iq2_xxs *block, int i) {
    const int run = i / 8 % 4;
    const uint32_t word = word_of(block->groups[i / 32].signs_and_scale);
    const int magnitude = grid_value(em_grid_iq2_xxs[block->groups[i / 32].entries[run]], i % 8);
    const int value = magnitude * even_sign(bits(word, 7 * run, 7), i % 8);
    return odd_scale(block->scale, bits(word, 28, 4)) / 8 * (float)value;
}

static float iq2_xs(const em_block_iq2_xs *block, int i) {
    const uint16_t run = block->entries_and_signs[i / 8];
    const int value = grid_value(em_grid_iq2_xs[bits(run, 0, 9)], i % 8) * even_sign(bits(run, 9, 7), i % 8);
    return odd_scale(block->scale, nibble(block->group_scales, i / 16, 1)) / 8 * (float)value;
}

static float iq2_s(const em_block_iq2_s *block, int i) {
    const int run = i / 8;
    const int entry = block->entries[run] + 256 * bits(block->entries_high[i / 32], 2 * (run % 4), 2);
    const int value = grid_value(em_grid_iq2_s[entry], i % 8) * sign(block->signs[run], i % 8);
    return odd_scale(block->scale, nibble(block->group_scales, i / 16, 1)) / 8 * (float)value;
}

static float iq3_xxs(const em_block_iq3_xxs *block, int i) {
    const uint32_t word = word_of(block->signs_and_scale[i / 32]);
    const int magnitude = grid_value(em_grid_iq3_xxs[block->entries[i / 4]], i % 4);
    const int value = magnitude * even_sign(bits(word, 7 * (i / 8 % 4), 7), i % 8);
    return odd_scale(block->scale, bits(word, 28, 4)) / 4 * (float)value;
}

static float iq3_s(const em_block_iq3_s *block, int i) {
    const int entry = block->entries[i / 4] + 256 * bits(block->entries_high[i / 32], i / 4 % 8, 1);
    const int value = grid_value(em_grid_iq3_s[entry], i % 4) * sign(block->signs[i / 8], i % 8);
    return odd_scale(block->scale, nibble(block->group_scales, i / 32, 1)) * (float)value;
}

static float shifted_trit(int entry, int j, int shift_sign) {
    return (float)grid_value(em_grid_iq1[entry], j) + 0.125F * (float)shift_sign;
}

static float iq1_s(const em_block_iq1_s *block, int i) {
    const uint16_t group = block->groups[i / 32];
    const int entry = block->entries[i / 8] + 256 * bits(group, 3 * (i / 8 % 4), 3);
    return odd_scale(block->scale, bits(group, 12, 3)) * shifted_trit(entry, i % 8, sign(group, 15));
}

static float iq1_m(const em_block_iq1_m *block, int i) {
    const int high = nibble(block->entries_high, i / 8, 1);
    const int entry = block->entries[i / 8] + 256 * bits(high, 0, 3);
    const int scale = bits(block->group_scales[i / 64], 3 * (i / 16 % 4), 3);
    return odd_scale(em_iq1_m_scale(block), scale) * shifted_trit(entry, i % 8, sign(high, 3));
}

#define DECODER(name, block_type, block_weights, weight)                                                               \
    void name(float *restrict out, const void *restrict blocks, size_t count) {                                        \
        const block_type *block = blocks;                                                                              \
        for (size_t done = 0; done < count; done += (block_weights), block++)                                          \
            for (int i = 0; i < (block_weights); i++)                                                                  \
                out[done + i] = weight(block, i);                                                                      \
    }

DECODER(em_decode_q4_0, em_block_q4_0, 32, q4_0)
DECODER(em_decode_q4_1, em_block_q4_1, 32, q4_1)
DECODER(em_decode_q5_0, em_block_q5_0, 32, q5_0)
DECODER(em_decode_q5_1, em_block_q5_1, 32, q5_1)
DECODER(em_decode_q8_0, em_block_q8_0, 32, q8_0)
DECODER(em_decode_iq4_nl, em_block_q4_0, 32, iq4_nl)
DECODER(em_decode_mxfp4, em_block_mxfp4, 32, mxfp4)
DECODER(em_decode_nvfp4, em_block_nvfp4, 64, nvfp4)
DECODER(em_decode_q2_k, em_block_q2_k, 256, q2_k)
DECODER(em_decode_q3_k, em_block_q3_k, 256, q3_k)
DECODER(em_decode_q4_k, em_block_q4_k, 256, q4_k)
DECODER(em_decode_q5_k, em_block_q5_k, 256, q5_k)
DECODER(em_decode_q6_k, em_block_q6_k, 256, q6_k)
DECODER(em_decode_iq4_xs, em_block_iq4_xs, 256, iq4_xs)
DECODER(em_decode_tq2_0, em_block_tq2_0, 256, tq2_0)
DECODER(em_decode_iq2_xxs, em_block_iq2_xxs, 256, iq2_xxs)
DECODER(em_decode_iq2_xs, em_block_iq2_xs, 256, iq2_xs)
DECODER(em_decode_iq2_s, em_block_iq2_s, 256, iq2_s)
DECODER(em_decode_iq3_xxs, em_block_iq3_xxs, 256, iq3_xxs)
DECODER(em_decode_iq3_s, em_block_iq3_s, 256, iq3_s)
DECODER(em_decode_iq1_s, em_block_iq1_s, 256, iq1_s)
DECODER(em_decode_iq1_m, em_block_iq1_m, 256, iq1_m)

void em_decode_f32(float *out, const void *blocks, size_t count) {
    memcpy(out, blocks, count * sizeof *out);
}

void em_decode_f16(float *out, const void *blocks, size_t count) {
    const uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++)
        out[i] = em_from_f16(halves[i]);
}

void em_decode_bf16(float *out, const void *blocks, size_t count) {
    const uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++)
        out[i] = em_from_bf16(halves[i]);
}
