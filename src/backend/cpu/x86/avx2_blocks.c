// Unpacking the types whose codes are stored as plain bit fields.
#include "backend/cpu/x86/avx2_quantised.h"
#include "format/blocks.h"
#include "format/codebooks.h"

// `count` bits from bit `first` of each byte, moved to bit `to`.
INLINE __m256i byte_field(__m256i bytes, int first, int count, int to) {
    if (first != to)
        bytes = first > to ? _mm256_srli_epi16(bytes, first - to) : _mm256_slli_epi16(bytes, to - first);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)(((1 << count) - 1) << to)));
}

// The low nibbles of 16 bytes, then their high ones.
INLINE __m256i nibbles_of_16(const uint8_t *bytes) {
    const __m256i twice = _mm256_broadcastsi128_si256(load_128(bytes));
    return byte_field(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4)), 0, 4, 0);
}

// A group's two-bit codes, where 128 weights share 32 bytes.
INLINE __m256i bit_pairs_of(const uint8_t *bytes, int group, int to) {
    return byte_field(load_256(bytes + 32 * (group / 4)), 2 * (group % 4), 2, to);
}

INLINE __m256i look_up(const int8_t table[16], int bias, __m256i nibbles) {
    const __m256i values = _mm256_broadcastsi128_si256(load_128(table));
    return _mm256_shuffle_epi8(_mm256_add_epi8(values, _mm256_set1_epi8((char)bias)), nibbles);
}

// ---- Blocks of 32 or 64 ----

// The half at the same place in eight blocks.
INLINE __m256 gather_halves(const uint16_t *first, size_t block_bytes) {
    const size_t step = block_bytes / sizeof *first;
    uint64_t packed[2] = {0};
    UNROLL
    for (int block = 0; block < 8; block++)
        packed[block / 4] |= (uint64_t)first[block * step] << (16 * (block % 4));
    return _mm256_cvtph_ps(_mm_set_epi64x((long long)packed[1], (long long)packed[0]));
}

INLINE __m256i five_bit_codes(const uint8_t *nibbles, const uint8_t *high_bits) {
    const __m256i bits = own_bits(_mm256_set1_epi32((int)load_u32(high_bits)), pick_word(0));
    const __m256i clear = _mm256_cmpeq_epi8(bits, _mm256_setzero_si256());
    return _mm256_or_si256(nibbles_of_16(nibbles), _mm256_andnot_si256(clear, _mm256_set1_epi8(16)));
}

INLINE weight_chunk unpack_q4_0(const void *data) {
    const em_block_q4_0 *blocks = data;
    weight_chunk chunk;
    set_biased_scales(&chunk, 0, gather_halves(&blocks->scale, sizeof *blocks), 8);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = nibbles_of_16(blocks[group].nibbles);
    return chunk;
}

INLINE weight_chunk unpack_q4_1(const void *data) {
    const em_block_q4_1 *blocks = data;
    weight_chunk chunk;
    chunk.scales[0] = gather_halves(&blocks->scale, sizeof *blocks);
    chunk.offsets[0] = gather_halves(&blocks->minimum, sizeof *blocks);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = nibbles_of_16(blocks[group].nibbles);
    return chunk;
}

INLINE weight_chunk unpack_q5_0(const void *data) {
    const em_block_q5_0 *blocks = data;
    weight_chunk chunk;
    set_biased_scales(&chunk, 0, gather_halves(&blocks->scale, sizeof *blocks), 16);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = five_bit_codes(blocks[group].nibbles, blocks[group].high_bits);
    return chunk;
}

INLINE weight_chunk unpack_q5_1(const void *data) {
    const em_block_q5_1 *blocks = data;
    weight_chunk chunk;
    chunk.scales[0] = gather_halves(&blocks->scale, sizeof *blocks);
    chunk.offsets[0] = gather_halves(&blocks->minimum, sizeof *blocks);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = five_bit_codes(blocks[group].nibbles, blocks[group].high_bits);
    return chunk;
}

INLINE weight_chunk unpack_q8_0(const void *data) {
    const em_block_q8_0 *blocks = data;
    weight_chunk chunk;
    chunk.scales[0] = gather_halves(&blocks->scale, sizeof *blocks);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = load_256(blocks[group].codes);
    return chunk;
}

INLINE weight_chunk unpack_iq4_nl(const void *data) {
    const em_block_q4_0 *blocks = data;
    weight_chunk chunk;
    chunk.scales[0] = gather_halves(&blocks->scale, sizeof *blocks);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = look_up(em_values_iq4, 0, nibbles_of_16(blocks[group].nibbles));
    return chunk;
}

enum { E2M1_BIAS = 12 };

INLINE weight_chunk unpack_mxfp4(const void *data) {
    const em_block_mxfp4 *blocks = data;
    weight_chunk chunk;
    uint64_t exponents = 0;
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        exponents |= (uint64_t)blocks[group].exponent << (8 * group);
        chunk.codes[group] = look_up(em_values_e2m1_doubled, E2M1_BIAS, nibbles_of_16(blocks[group].nibbles));
    }
    // An exponent of 0 stands for 2^-127, which as a float is a lone fraction bit.
    const __m256i powers =
        _mm256_max_epi32(_mm256_slli_epi32(bytes_to_words(exponents), 23), _mm256_set1_epi32(1 << 22));
    set_biased_scales(&chunk, 0, _mm256_mul_ps(_mm256_castsi256_ps(powers), _mm256_set1_ps(0.5F)), E2M1_BIAS);
    return chunk;
}

// As em_from_e4m3. Shifted by 7, a code is the half that is 2^8 times too small.
INLINE __m128i e4m3_to_small_halves(__m128i codes) {
    const __m128i magnitudes = _mm_and_si128(codes, _mm_set1_epi16(0x7F));
    return _mm_andnot_si128(_mm_cmpeq_epi16(codes, _mm_set1_epi16(0x7F)), _mm_slli_epi16(magnitudes, 7));
}

INLINE weight_chunk unpack_nvfp4(const void *data) {
    const em_block_nvfp4 *blocks = data;
    weight_chunk chunk;
    const __m128i pairs = _mm_setr_epi32((int)load_u32(blocks[0].group_scales), (int)load_u32(blocks[1].group_scales),
                                         (int)load_u32(blocks[2].group_scales), (int)load_u32(blocks[3].group_scales));
    UNROLL
    for (int half = 0; half < 2; half++) {
        const __m128i codes = _mm_and_si128(_mm_srli_epi16(pairs, 8 * half), _mm_set1_epi16(0xFF));
        const __m256 small_scales = _mm256_cvtph_ps(e4m3_to_small_halves(codes));
        set_biased_scales(&chunk, half, _mm256_mul_ps(small_scales, _mm256_set1_ps(256.0F / 2)), E2M1_BIAS);
    }
    // Here 16 weights share 8 bytes.
    const __m256i each_eight_twice =
        _mm256_setr_epi64x(0x0706050403020100, 0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x0F0E0D0C0B0A0908);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i bytes = _mm256_broadcastsi128_si256(load_128(blocks[group / 2].nibbles + 16 * (group % 2)));
        const __m256i shifted =
            _mm256_srlv_epi64(_mm256_shuffle_epi8(bytes, each_eight_twice), _mm256_setr_epi64x(0, 4, 0, 4));
        chunk.codes[group] = look_up(em_values_e2m1_doubled, E2M1_BIAS, byte_field(shifted, 0, 4, 0));
    }
    return chunk;
}

// ---- Blocks of 256 ----

INLINE weight_chunk unpack_q2_k(const void *data) {
    const em_block_q2_k *block = data;
    weight_chunk chunk;
    const __m256i pairs = _mm256_cvtepu16_epi32(load_128(block->group_scales));
    UNROLL
    for (int half = 0; half < 2; half++) {
        chunk.scales[half] = scale_by(broadcast_half(block->scale), word_field(pairs, 8 * half, 4));
        chunk.offsets[half] = scale_by(-broadcast_half(block->minimum), word_field(pairs, 8 * half + 4, 4));
    }
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = bit_pairs_of(block->bit_pairs, group, 0);
    return chunk;
}

// From 16 signed bytes, one for each half group.
INLINE void set_split_scales(weight_chunk *chunk, uint16_t block_scale, __m128i group_scales, float bias) {
    const __m256i pairs = _mm256_cvtepi8_epi16(group_scales);
    const __m256 scale = broadcast_half(block_scale);
    set_biased_scales(chunk, 0, scale_by(scale, _mm256_srai_epi32(_mm256_slli_epi32(pairs, 16), 16)), bias);
    set_biased_scales(chunk, 1, scale_by(scale, _mm256_srai_epi32(pairs, 16)), bias);
}

INLINE weight_chunk unpack_q3_k(const void *data) {
    const em_block_q3_k *block = data;
    weight_chunk chunk;
    const __m128i low = _mm_srlv_epi64(_mm_set1_epi64x((long long)load_u64(block->group_scales)), _mm_set_epi64x(4, 0));
    const __m128i high =
        _mm_srlv_epi32(_mm_set1_epi32((int)load_u32(block->group_scales + 8)), _mm_setr_epi32(0, 2, 4, 6));
    const __m128i scales =
        _mm_or_si128(_mm_and_si128(low, _mm_set1_epi8(15)), _mm_slli_epi32(_mm_and_si128(high, _mm_set1_epi8(3)), 4));
    set_split_scales(&chunk, block->scale, _mm_sub_epi8(scales, _mm_set1_epi8(32)), 4);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = _mm256_or_si256(bit_pairs_of(block->bit_pairs, group, 0),
                                             byte_field(load_256(block->high_bits), group, 1, 2));
    return chunk;
}

// The eight 6-bit scales (`field` 0) or minimums (`field` 1) of Q4_K and Q5_K.
INLINE __m256i six_bit_fields(const uint8_t packed[12], int field) {
    const uint32_t early = load_u32(packed + 4 * field);
    const uint32_t late = (load_u32(packed + 8) >> (4 * field) & 0x0F0F0F0F) | (early >> 2 & 0x30303030);
    return bytes_to_words((early & 0x3F3F3F3F) | (uint64_t)late << 32);
}

INLINE weight_chunk unpack_low_nibbles(uint16_t scale, uint16_t minimum, const uint8_t packed[12],
                                       const uint8_t *nibbles) {
    weight_chunk chunk;
    chunk.scales[0] = scale_by(broadcast_half(scale), six_bit_fields(packed, 0));
    chunk.offsets[0] = scale_by(-broadcast_half(minimum), six_bit_fields(packed, 1));
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = byte_field(load_256(nibbles + 32 * (group / 2)), 4 * (group % 2), 4, 0);
    return chunk;
}

INLINE weight_chunk unpack_q4_k(const void *data) {
    const em_block_q4_k *block = data;
    return unpack_low_nibbles(block->scale, block->minimum, block->group_scales, block->nibbles);
}

INLINE weight_chunk unpack_q5_k(const void *data) {
    const em_block_q5_k *block = data;
    weight_chunk chunk = unpack_low_nibbles(block->scale, block->minimum, block->group_scales, block->nibbles);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = _mm256_or_si256(chunk.codes[group], byte_field(load_256(block->high_bits), group, 1, 4));
    return chunk;
}

INLINE weight_chunk unpack_q6_k(const void *data) {
    const em_block_q6_k *block = data;
    weight_chunk chunk;
    set_split_scales(&chunk, block->scale, load_128(block->group_scales), 32);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i nibbles = load_256(block->nibbles + 64 * (group / 4) + 32 * (group % 2));
        chunk.codes[group] =
            _mm256_or_si256(byte_field(nibbles, 4 * (group / 2 % 2), 4, 0), bit_pairs_of(block->bit_pairs, group, 4));
    }
    return chunk;
}

INLINE weight_chunk unpack_iq4_xs(const void *data) {
    const em_block_iq4_xs *block = data;
    weight_chunk chunk;
    const __m256i low = spread_fields(load_u32(block->group_scales), 4);
    const __m256i high = _mm256_slli_epi32(spread_fields(block->group_scales_high, 2), 4);
    const __m256i scales = _mm256_sub_epi32(_mm256_or_si256(low, high), _mm256_set1_epi32(32));
    chunk.scales[0] = scale_by(broadcast_half(block->scale), scales);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = look_up(em_values_iq4, 0, nibbles_of_16(block->nibbles + 16 * group));
    return chunk;
}

INLINE weight_chunk unpack_tq2_0(const void *data) {
    const em_block_tq2_0 *block = data;
    weight_chunk chunk;
    set_biased_scales(&chunk, 0, broadcast_half(block->scale), 1);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = bit_pairs_of(block->bit_pairs, group, 0);
    return chunk;
}

QUANTISED_TYPE(q4_0, unpack_q4_0, 8 * sizeof(em_block_q4_0), CODES_TO_15, WHOLE_GROUPS);
QUANTISED_TYPE(q4_1, unpack_q4_1, 8 * sizeof(em_block_q4_1), CODES_TO_15, WHOLE_GROUPS);
QUANTISED_TYPE(q5_0, unpack_q5_0, 8 * sizeof(em_block_q5_0), CODES_TO_31, WHOLE_GROUPS);
QUANTISED_TYPE(q5_1, unpack_q5_1, 8 * sizeof(em_block_q5_1), CODES_TO_31, WHOLE_GROUPS);
QUANTISED_TYPE(q8_0, unpack_q8_0, 8 * sizeof(em_block_q8_0), CODES_SIGNED, WHOLE_GROUPS);
QUANTISED_TYPE(iq4_nl, unpack_iq4_nl, 8 * sizeof(em_block_q4_0), CODES_SIGNED, WHOLE_GROUPS);
QUANTISED_TYPE(mxfp4, unpack_mxfp4, 8 * sizeof(em_block_mxfp4), CODES_TO_31, WHOLE_GROUPS);
QUANTISED_TYPE(nvfp4, unpack_nvfp4, 4 * sizeof(em_block_nvfp4), CODES_TO_31, SPLIT_GROUPS);
QUANTISED_TYPE(q2_k, unpack_q2_k, sizeof(em_block_q2_k), CODES_TO_15, SPLIT_GROUPS);
QUANTISED_TYPE(q3_k, unpack_q3_k, sizeof(em_block_q3_k), CODES_TO_15, SPLIT_GROUPS);
QUANTISED_TYPE(q4_k, unpack_q4_k, sizeof(em_block_q4_k), CODES_TO_15, WHOLE_GROUPS);
QUANTISED_TYPE(q5_k, unpack_q5_k, sizeof(em_block_q5_k), CODES_TO_31, WHOLE_GROUPS);
QUANTISED_TYPE(q6_k, unpack_q6_k, sizeof(em_block_q6_k), CODES_TO_63, SPLIT_GROUPS);
QUANTISED_TYPE(iq4_xs, unpack_iq4_xs, sizeof(em_block_iq4_xs), CODES_SIGNED, WHOLE_GROUPS);
QUANTISED_TYPE(tq2_0, unpack_tq2_0, sizeof(em_block_tq2_0), CODES_TO_15, WHOLE_GROUPS);

void em_avx2_add_block_types(em_kernels *kernels) {
    kernels->types[EM_Q4_0] = q4_0;
    kernels->types[EM_Q4_1] = q4_1;
    kernels->types[EM_Q5_0] = q5_0;
    kernels->types[EM_Q5_1] = q5_1;
    kernels->types[EM_Q8_0] = q8_0;
    kernels->types[EM_IQ4_NL] = iq4_nl;
    kernels->types[EM_MXFP4] = mxfp4;
    kernels->types[EM_NVFP4] = nvfp4;
    kernels->types[EM_Q2_K] = q2_k;
    kernels->types[EM_Q3_K] = q3_k;
    kernels->types[EM_Q4_K] = q4_k;
    kernels->types[EM_Q5_K] = q5_k;
    kernels->types[EM_Q6_K] = q6_k;
    kernels->types[EM_IQ4_XS] = iq4_xs;
    kernels->types[EM_TQ2_0] = tq2_0;
}
