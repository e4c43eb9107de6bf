// Unpacking the types whose weights come from a codebook. Look-ups are broadcast loads joined by blends, which
// outruns both gather instructions and inserts.
#include "backend/cpu/x86/avx2_quantised.h"
#include "format/blocks.h"
#include "format/codebooks.h"

// Indices that vector code computes and scalar code then uses.
typedef union {
    __m256i vectors[4];
    uint16_t values[64];
} entry_list;

// Entry `index` of a list of `bits`-bit entries. Look-ups are bound by loads, so the list is read in whole words.
INLINE size_t entry_at(const void *entries, int bits, int index) {
    const int per_word = 64 / bits;
    const uint64_t word = load_u64((const uint8_t *)entries + index / per_word * sizeof word);
    return word >> (index % per_word * bits) & ((1U << bits) - 1);
}

// The 32 weights that the four entries from `entries` on stand for.
INLINE __m256i runs_of_8(const uint64_t *grid, const void *entries, int bits) {
    __m256i runs[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        runs[i] = _mm256_set1_epi64x((long long)grid[entry_at(entries, bits, i)]);
    return _mm256_blend_epi32(_mm256_blend_epi32(runs[0], runs[1], 0xCC), _mm256_blend_epi32(runs[2], runs[3], 0xCC),
                              0xF0);
}

INLINE __m256i listed_runs_of_8(const uint64_t *grid, const entry_list *entries, int group) {
    return runs_of_8(grid, entries->values + 4 * group, 16);
}

// The same for eight entries.
INLINE __m256i runs_of_4(const uint32_t *grid, const void *entries, int bits) {
    __m256i pairs[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = _mm256_blend_epi32(_mm256_set1_epi32((int)grid[entry_at(entries, bits, 2 * i)]),
                                      _mm256_set1_epi32((int)grid[entry_at(entries, bits, 2 * i + 1)]), 0xAA);
    return _mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xCC),
                              _mm256_blend_epi32(pairs[2], pairs[3], 0xCC), 0xF0);
}

// Gives a group's magnitudes their signs and adds the bias. `signs` has a bit for each weight of the chunk.
INLINE __m256i signed_codes(__m256i magnitudes, __m256i signs, int group, int bias) {
    const __m256i near =
        group < 4 ? _mm256_permute2x128_si256(signs, signs, 0x00) : _mm256_permute2x128_si256(signs, signs, 0x11);
    // Adding this carries a set bit up to the sign bit, and leaves the other bytes positive.
    const __m256i carries = _mm256_set1_epi64x(0x01406070787C7E7F);
    const __m256i directions = _mm256_add_epi8(own_bits(near, pick_word(group % 4)), carries);
    return _mm256_add_epi8(_mm256_sign_epi8(magnitudes, directions), _mm256_set1_epi8((char)bias));
}

// Completes each byte of seven signs with the eighth, which makes the number of minuses even.
INLINE __m256i with_parity(__m256i sevens) {
    const __m256i odd_nibbles = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -128, -128, 0, -128, 0, 0, -128, -128, 0, 0, -128, 0, -128, -128, 0));
    const __m256i folded =
        _mm256_and_si256(_mm256_xor_si256(sevens, _mm256_srli_epi16(sevens, 4)), _mm256_set1_epi8(15));
    return _mm256_or_si256(sevens, _mm256_shuffle_epi8(odd_nibbles, folded));
}

// From words that each hold four times seven signs.
INLINE __m256i signs_of_words(__m256i words) {
    __m256i sevens = _mm256_setzero_si256();
    UNROLL
    for (int run = 0; run < 4; run++)
        sevens = _mm256_or_si256(sevens,
                                 _mm256_and_si256(_mm256_slli_epi32(words, run), _mm256_set1_epi32(0x7F << (8 * run))));
    return with_parity(sevens);
}

// block scale * unit * (2 * group scale + 1)
INLINE __m256 odd_scales(uint16_t block_scale, float unit, __m256i group_scales) {
    const __m256 odd =
        _mm256_fmadd_ps(_mm256_cvtepi32_ps(group_scales), _mm256_set1_ps(2 * unit), _mm256_set1_ps(unit));
    return _mm256_mul_ps(broadcast_half(block_scale), odd);
}

// Sixteen entries from their low bytes and from high bits that are already in place.
INLINE __m256i join_entries(const uint8_t *low_bytes, __m256i high_parts, int high_bits) {
    const __m256i mask = _mm256_set1_epi16((short)(((1 << high_bits) - 1) << 8));
    return _mm256_or_si256(_mm256_cvtepu8_epi16(load_128(low_bytes)), _mm256_and_si256(high_parts, mask));
}

// Each of four 16-bit fields, four times.
INLINE __m256i each_four_times(__m128i fields) {
    const __m256i picks =
        _mm256_setr_epi64x(0x0100010001000100, 0x0302030203020302, 0x0504050405040504, 0x0706070607060706);
    return _mm256_shuffle_epi8(_mm256_broadcastq_epi64(fields), picks);
}

// ---- Two bits a weight ----

enum { IQ2_BIAS = 43 };

INLINE weight_chunk unpack_iq2_xxs(const void *data) {
    const em_block_iq2_xxs *block = data;
    weight_chunk chunk;
    const __m256 odd_words = _mm256_shuffle_ps(_mm256_castsi256_ps(load_256(&block->groups[0])),
                                               _mm256_castsi256_ps(load_256(&block->groups[4])), 0xDD);
    const __m256i words = _mm256_permute4x64_epi64(_mm256_castps_si256(odd_words), 0xD8);
    set_biased_scales(&chunk, 0, odd_scales(block->scale, 1.0F / 8, _mm256_srli_epi32(words, 28)), IQ2_BIAS);
    const __m256i signs = signs_of_words(words);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i magnitudes = runs_of_8(em_grid_iq2_xxs, &block->groups[group], 8);
        chunk.codes[group] = signed_codes(magnitudes, signs, group, IQ2_BIAS);
    }
    return chunk;
}

INLINE weight_chunk unpack_listed_iq2(const uint64_t *grid, const entry_list *entries, __m256i signs,
                                      uint16_t block_scale, const uint8_t group_scales[8]) {
    weight_chunk chunk;
    const __m256i pairs = bytes_to_words(load_u64(group_scales));
    UNROLL
    for (int half = 0; half < 2; half++)
        set_biased_scales(&chunk, half, odd_scales(block_scale, 1.0F / 8, word_field(pairs, 4 * half, 4)), IQ2_BIAS);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = signed_codes(listed_runs_of_8(grid, entries, group), signs, group, IQ2_BIAS);
    return chunk;
}

INLINE weight_chunk unpack_iq2_xs(const void *data) {
    const em_block_iq2_xs *block = data;
    entry_list entries;
    __m256i sevens[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        const __m256i runs = load_256(block->entries_and_signs + 16 * i);
        entries.vectors[i] = _mm256_and_si256(runs, _mm256_set1_epi16(511));
        sevens[i] = _mm256_srli_epi16(runs, 9);
    }
    const __m256i signs = with_parity(_mm256_permute4x64_epi64(_mm256_packus_epi16(sevens[0], sevens[1]), 0xD8));
    return unpack_listed_iq2(em_grid_iq2_xs, &entries, signs, block->scale, block->group_scales);
}

INLINE weight_chunk unpack_iq2_s(const void *data) {
    const em_block_iq2_s *block = data;
    entry_list entries;
    const __m256i lift_own_pair = _mm256_set1_epi64x(0x0004001000400100); // times 256, 64, 16 and 4
    UNROLL
    for (int i = 0; i < 2; i++) {
        const __m256i high = each_four_times(_mm_cvtepu8_epi16(_mm_loadu_si32(block->entries_high + 4 * i)));
        entries.vectors[i] = join_entries(block->entries + 16 * i, _mm256_mullo_epi16(high, lift_own_pair), 2);
    }
    return unpack_listed_iq2(em_grid_iq2_s, &entries, load_256(block->signs), block->scale, block->group_scales);
}

// ---- Three bits a weight ----

INLINE weight_chunk unpack_iq3_xxs(const void *data) {
    // The magnitudes are all even, and halving them brings the codes into a cheaper range.
    enum { BIAS = 62 / 2 };
    const em_block_iq3_xxs *block = data;
    weight_chunk chunk;
    const __m256i words = load_256(block->signs_and_scale);
    set_biased_scales(&chunk, 0, odd_scales(block->scale, 2.0F / 4, _mm256_srli_epi32(words, 28)), BIAS);
    const __m256i signs = signs_of_words(words);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i magnitudes = _mm256_srli_epi16(runs_of_4(em_grid_iq3_xxs, block->entries + 8 * group, 8), 1);
        chunk.codes[group] = signed_codes(magnitudes, signs, group, BIAS);
    }
    return chunk;
}

INLINE weight_chunk unpack_iq3_s(const void *data) {
    enum { BIAS = 15 };
    const em_block_iq3_s *block = data;
    entry_list listed;
    const __m256i lift_own_bit = _mm256_broadcastsi128_si256(_mm_setr_epi16(256, 128, 64, 32, 16, 8, 4, 2));
    const __m256i high_bytes = _mm256_broadcastsi128_si256(_mm_cvtepu8_epi16(_mm_loadu_si64(block->entries_high)));
    UNROLL
    for (int i = 0; i < 4; i++) {
        const __m256i picks = _mm256_setr_m128i(_mm_set1_epi16((short)(0x0100 + 0x0404 * i)),
                                                _mm_set1_epi16((short)(0x0302 + 0x0404 * i)));
        const __m256i high = _mm256_mullo_epi16(_mm256_shuffle_epi8(high_bytes, picks), lift_own_bit);
        listed.vectors[i] = join_entries(block->entries + 16 * i, high, 1);
    }

    weight_chunk chunk;
    set_biased_scales(&chunk, 0, odd_scales(block->scale, 1, spread_fields(load_u32(block->group_scales), 4)), BIAS);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i magnitudes = runs_of_4(em_grid_iq3_s, listed.values + 8 * group, 16);
        chunk.codes[group] = signed_codes(magnitudes, load_256(block->signs), group, BIAS);
    }
    return chunk;
}

// ---- One and a half bits a weight: a trit, shifted by an eighth either way ----

INLINE weight_chunk unpack_iq1_s(const void *data) {
    const em_block_iq1_s *block = data;
    entry_list entries;
    const __m256i lift_own_triple = _mm256_set1_epi64x(0x0001000800400200); // times 512, 64, 8 and 1
    UNROLL
    for (int i = 0; i < 2; i++) {
        const __m256i high =
            _mm256_mullo_epi16(each_four_times(_mm_loadu_si64(block->groups + 4 * i)), lift_own_triple);
        entries.vectors[i] = join_entries(block->entries + 16 * i, _mm256_srli_epi16(high, 1), 3);
    }

    weight_chunk chunk;
    const __m256i groups = _mm256_cvtepi16_epi32(load_128(block->groups));
    chunk.scales[0] = odd_scales(block->scale, 1, word_field(groups, 12, 3));
    const __m256 shifts =
        _mm256_blendv_ps(_mm256_set1_ps(-1 + 0.125F), _mm256_set1_ps(-1 - 0.125F), _mm256_castsi256_ps(groups));
    chunk.offsets[0] = _mm256_mul_ps(chunk.scales[0], shifts);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        chunk.codes[group] = _mm256_add_epi8(listed_runs_of_8(em_grid_iq1, &entries, group), _mm256_set1_epi8(1));
    return chunk;
}

// The shift changes every eight weights, so it goes into the codes: 8 * trit +- 1 + 9.
INLINE weight_chunk unpack_iq1_m(const void *data) {
    enum { BIAS = 9 };
    const em_block_iq1_m *block = data;
    entry_list entries;
    const __m128i packed = load_128(block->entries_high);
    const __m128i nibbles[2] = {_mm_unpacklo_epi8(packed, _mm_srli_epi16(packed, 4)),
                                _mm_unpackhi_epi8(packed, _mm_srli_epi16(packed, 4))};
    __m256i centres[2]; // 9 +- 1 for each run
    UNROLL
    for (int i = 0; i < 2; i++) {
        entries.vectors[i] =
            join_entries(block->entries + 16 * i, _mm256_slli_epi16(_mm256_cvtepu8_epi16(nibbles[i]), 8), 3);
        const __m128i lowered_by = _mm_and_si128(_mm_srli_epi16(nibbles[i], 2), _mm_set1_epi8(2));
        centres[i] = _mm256_broadcastsi128_si256(_mm_sub_epi8(_mm_set1_epi8(BIAS + 1), lowered_by));
    }

    weight_chunk chunk;
    const __m256i each_twice = _mm256_cvtepu16_epi32(
        _mm_unpacklo_epi16(_mm_loadu_si64(block->group_scales), _mm_loadu_si64(block->group_scales)));
    const __m256i pairs = _mm256_srlv_epi32(each_twice, _mm256_setr_epi32(0, 6, 0, 6, 0, 6, 0, 6));
    UNROLL
    for (int half = 0; half < 2; half++)
        set_biased_scales(&chunk, half, odd_scales(em_iq1_m_scale(block), 1.0F / 8, word_field(pairs, 3 * half, 3)),
                          BIAS);
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i eights = _mm256_sign_epi8(_mm256_set1_epi8(8), listed_runs_of_8(em_grid_iq1, &entries, group));
        chunk.codes[group] = _mm256_add_epi8(eights, _mm256_shuffle_epi8(centres[group / 4], pick_word(group % 4)));
    }
    return chunk;
}

QUANTISED_TYPE(iq1_s, unpack_iq1_s, sizeof(em_block_iq1_s), CODES_TO_15, WHOLE_GROUPS);
QUANTISED_TYPE(iq1_m, unpack_iq1_m, sizeof(em_block_iq1_m), CODES_TO_31, SPLIT_GROUPS);
QUANTISED_TYPE(iq2_xxs, unpack_iq2_xxs, sizeof(em_block_iq2_xxs), CODES_TO_127, WHOLE_GROUPS);
QUANTISED_TYPE(iq2_xs, unpack_iq2_xs, sizeof(em_block_iq2_xs), CODES_TO_127, SPLIT_GROUPS);
QUANTISED_TYPE(iq2_s, unpack_iq2_s, sizeof(em_block_iq2_s), CODES_TO_127, SPLIT_GROUPS);
QUANTISED_TYPE(iq3_xxs, unpack_iq3_xxs, sizeof(em_block_iq3_xxs), CODES_TO_63, WHOLE_GROUPS);
QUANTISED_TYPE(iq3_s, unpack_iq3_s, sizeof(em_block_iq3_s), CODES_TO_31, WHOLE_GROUPS);

void em_avx2_add_grid_types(em_kernels *kernels) {
    kernels->types[EM_IQ1_S] = iq1_s;
    kernels->types[EM_IQ1_M] = iq1_m;
    kernels->types[EM_IQ2_XXS] = iq2_xxs;
    kernels->types[EM_IQ2_XS] = iq2_xs;
    kernels->types[EM_IQ2_S] = iq2_s;
    kernels->types[EM_IQ3_XXS] = iq3_xxs;
    kernels->types[EM_IQ3_S] = iq3_s;
}
