// Products of quantised weights with 8-bit inputs. A type supplies one function, which unpacks 256 weights into the
// common form below, and a few facts about its codes; the drivers here do the rest for all types.
#pragma once

#include "backend/cpu/x86/avx2_vector.h"

// weight = scale * code + offset
typedef struct {
    __m256i codes[EM_CHUNK_GROUPS]; // a byte each
    // Lane g belongs to group g. [1] is for the group's last 16 weights, and is set only by types with split groups.
    __m256 scales[2], offsets[2];
} weight_chunk;

// How a type's codes may be multiplied. The byte instruction adds two products in 16 bits, and the smaller the codes,
// the more of its results can be added there before they are widened.
typedef enum {
    CODES_SIGNED, // any signed byte, with no offsets
    CODES_TO_127, // one result at a time
    CODES_TO_63,  // two
    CODES_TO_31,  // four
    CODES_TO_15,  // eight
} code_range;

typedef struct {
    size_t chunk_bytes;
    code_range range;
    bool split_groups; // scales change every 16 weights, not every 32
} chunk_traits;

typedef weight_chunk unpack_fn(const void *blocks);

typedef struct {
    chunk_traits traits;
    void (*unpack)(weight_chunk *out, const void *blocks);
} chunk_format;

void em_avx2_multiply_chunk_tiles(const em_strip *strip, const chunk_format *format);
void em_avx2_decode_chunks(float *out, const void *blocks, size_t count, const chunk_format *format);

enum { MAX_CHUNK_BYTES = 8 * 34, FEW_INPUTS = 8, DOT_STREAMS = 8, PREFETCH_BYTES = 512 };

// The blocks of the last chunk of a row that is no multiple of 256 long, followed by zeros.
const void *em_avx2_pad_chunk(uint8_t padded[MAX_CHUNK_BYTES], const void *blocks, size_t bytes);

// Each 16-bit lane is the sum of two products.
INLINE __m256i multiply_bytes(code_range range, __m256i codes, __m256i inputs) {
    if (range == CODES_SIGNED)
        return _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes));
    return _mm256_maddubs_epi16(codes, inputs);
}

INLINE __m256i widen_sums(__m256i sums) {
    return _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
}

INLINE int results_per_widening(code_range range) {
    return range == CODES_SIGNED ? 1 : 1 << (range - CODES_TO_127);
}

INLINE __m256i add_sums(bool narrow, __m256i left, __m256i right) {
    return narrow ? _mm256_add_epi16(left, right) : _mm256_add_epi32(left, right);
}

// The dot products of four groups: with their first 16 inputs in the lower half, and with their last 16 in the upper.
// The sums stay in 16 bits for as long as the codes allow.
INLINE __m256i dot_four_groups(code_range range, const __m256i codes[4], const int8_t *inputs) {
    const int narrow_results = results_per_widening(range);
    __m256i pairs[2];
    UNROLL
    for (int pair = 0; pair < 2; pair++) {
        __m256i left = multiply_bytes(range, codes[2 * pair], load_256(inputs + 2 * pair * EM_GROUP_WIDTH));
        __m256i right = multiply_bytes(range, codes[2 * pair + 1], load_256(inputs + (2 * pair + 1) * EM_GROUP_WIDTH));
        if (narrow_results == 1) {
            left = widen_sums(left);
            right = widen_sums(right);
        }
        pairs[pair] =
            add_sums(narrow_results >= 2, _mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right));
        if (narrow_results == 2)
            pairs[pair] = widen_sums(pairs[pair]);
    }
    const __m256i all = add_sums(narrow_results >= 4, _mm256_unpacklo_epi64(pairs[0], pairs[1]),
                                 _mm256_unpackhi_epi64(pairs[0], pairs[1]));
    return narrow_results >= 4 ? widen_sums(all) : all;
}

// Adds a chunk's scaled dot products to `sum`, a group in each lane. `fours` are those of its two halves.
INLINE __m256 add_scaled_dots(__m256 sum, chunk_traits traits, const weight_chunk *weights, const em_input_chunk *input,
                              const __m256i fours[2]) {
    const __m128i *quarters = (const __m128i *)fours;
    __m256i dots[2] = {_mm256_loadu2_m128i(quarters + 2, quarters), _mm256_loadu2_m128i(quarters + 3, quarters + 1)};
    if (!traits.split_groups)
        dots[0] = _mm256_add_epi32(dots[0], dots[1]);
    UNROLL
    for (int half = 0; half <= traits.split_groups; half++) {
        const float *input_sums = traits.split_groups ? input->half_sums[half] : input->sums;
        if (traits.range != CODES_SIGNED)
            sum = _mm256_fmadd_ps(weights->offsets[half], _mm256_load_ps(input_sums), sum);
        const __m256 scales = _mm256_mul_ps(weights->scales[half], _mm256_load_ps(input->scales));
        sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots[half]), scales, sum);
    }
    return sum;
}

// One chunk of each stream, with every input. Codes and scales have a loop each, in which the compiler drops the other
// half of `unpack`: one long chain of dependent steps would stall the processor, where short ones overlap.
INLINE void dot_chunks(__m256 sums[][DOT_STREAMS], chunk_traits traits, unpack_fn *unpack,
                       const uint8_t *const blocks[DOT_STREAMS], size_t at, const em_input_chunk *const *inputs,
                       const int input_count) {
    __m256i fours[DOT_STREAMS][FEW_INPUTS][2];
    NO_UNROLL
    for (int stream = 0; stream < DOT_STREAMS; stream++) {
        UNROLL
        for (size_t line = 0; line < traits.chunk_bytes; line += CACHE_LINE_BYTES)
            _mm_prefetch((const char *)blocks[stream] + at + PREFETCH_BYTES + line, _MM_HINT_T0);
        const weight_chunk weights = unpack(blocks[stream] + at);
        NO_UNROLL
        for (int input = 0; input < input_count; input++) {
            fours[stream][input][0] = dot_four_groups(traits.range, weights.codes, inputs[input]->codes);
            fours[stream][input][1] =
                dot_four_groups(traits.range, weights.codes + 4, inputs[input]->codes + 4 * EM_GROUP_WIDTH);
        }
    }
    NO_UNROLL
    for (int stream = 0; stream < DOT_STREAMS; stream++) {
        const weight_chunk weights = unpack(blocks[stream] + at);
        NO_UNROLL
        for (int input = 0; input < input_count; input++)
            sums[input][stream] =
                add_scaled_dots(sums[input][stream], traits, &weights, inputs[input], fours[stream][input]);
    }
}

// One row of each stream, with every input. It may change `rows`.
INLINE void dot_stream_rows(const em_strip *strip, chunk_traits traits, unpack_fn *unpack, const int input_count,
                            const uint8_t *rows[DOT_STREAMS], size_t row_bytes, __m256 sums[][DOT_STREAMS]) {
    alignas(32) uint8_t padded[DOT_STREAMS][MAX_CHUNK_BYTES];
    for (size_t chunk = 0; chunk * traits.chunk_bytes < row_bytes; chunk++) {
        size_t at = chunk * traits.chunk_bytes;
        if (row_bytes - at < traits.chunk_bytes) {
            for (int stream = 0; stream < DOT_STREAMS; stream++)
                rows[stream] = em_avx2_pad_chunk(padded[stream], rows[stream] + at, row_bytes - at);
            at = 0;
        }
        const em_input_chunk *inputs[FEW_INPUTS];
        for (int input = 0; input < input_count; input++)
            inputs[input] = (const em_input_chunk *)strip->inputs[input] + chunk;
        dot_chunks(sums, traits, unpack, rows, at, inputs, input_count);
    }
}

INLINE void dot_rows(const em_strip *strip, chunk_traits traits, unpack_fn *unpack, const int input_count) {
    const row_streams streams = streams_of(strip, DOT_STREAMS);
    const size_t row_bytes = em_row_bytes(strip->type, strip->columns);
    for (int step = 0; step < streams.length; step++) {
        const uint8_t *rows[DOT_STREAMS];
        for (int stream = 0; stream < DOT_STREAMS; stream++)
            rows[stream] = strip->weights + stream_row(strip, streams, stream, step) * row_bytes;
        __m256 sums[FEW_INPUTS][DOT_STREAMS];
        memset(sums, 0, input_count * sizeof sums[0]);
        dot_stream_rows(strip, traits, unpack, input_count, rows, row_bytes, sums);
        for (int input = 0; input < input_count; input++) {
            float dots[DOT_STREAMS];
            _mm256_storeu_ps(dots, _mm256_mul_ps(sum_each(sums[input]), _mm256_set1_ps(strip->scale)));
            for (int stream = 0; stream < DOT_STREAMS; stream++)
                strip->out[input * strip->out_stride + stream_row(strip, streams, stream, step)] = dots[stream];
        }
    }
}

INLINE void multiply_chunks(const em_strip *strip, const chunk_format *format, unpack_fn *unpack) {
    if (strip->input_count == 1)
        dot_rows(strip, format->traits, unpack, 1);
    else if (strip->input_count <= FEW_INPUTS)
        dot_rows(strip, format->traits, unpack, strip->input_count);
    else
        em_avx2_multiply_chunk_tiles(strip, format);
}

// Defines `kernels`, a type's entry in the table, from its unpack_fn and its chunk_traits.
#define QUANTISED_TYPE(kernels, unpack, ...)                                                                           \
    static void kernels##_unpack(weight_chunk *out, const void *blocks) {                                              \
        *out = unpack(blocks);                                                                                         \
    }                                                                                                                  \
    static const chunk_format kernels##_format = {{__VA_ARGS__}, kernels##_unpack};                                    \
    static void kernels##_multiply(const em_strip *strip) {                                                            \
        multiply_chunks(strip, &kernels##_format, unpack);                                                             \
    }                                                                                                                  \
    static void kernels##_decode(float *out, const void *blocks, size_t count) {                                       \
        em_avx2_decode_chunks(out, blocks, count, &kernels##_format);                                                  \
    }                                                                                                                  \
    static const em_type_kernels kernels = {kernels##_multiply, true, kernels##_decode}

// ---- For the types' unpack functions ----

enum { WHOLE_GROUPS = false, SPLIT_GROUPS = true };

INLINE __m256 broadcast_half(uint16_t half) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)half));
}

// `count` bits from bit `first` of each 32-bit lane.
INLINE __m256i word_field(__m256i words, int first, int count) {
    return _mm256_and_si256(_mm256_srli_epi32(words, first), _mm256_set1_epi32((1 << count) - 1));
}

// Lane i gets field i of a word that is cut into fields of `count` bits.
INLINE __m256i spread_fields(uint32_t word, int count) {
    const __m256i shifts = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(count));
    return word_field(_mm256_srlv_epi32(_mm256_set1_epi32((int)word), shifts), 0, count);
}

INLINE __m256i bytes_to_words(uint64_t bytes) {
    return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)bytes));
}

INLINE __m256 scale_by(__m256 block_scale, __m256i group_scales) {
    return _mm256_mul_ps(block_scale, _mm256_cvtepi32_ps(group_scales));
}

// For a type whose codes are its values plus `bias`.
INLINE void set_biased_scales(weight_chunk *chunk, int half, __m256 scales, float bias) {
    chunk->scales[half] = scales;
    chunk->offsets[half] = _mm256_mul_ps(scales, _mm256_set1_ps(-bias));
}

// Byte i holds only its own bit, i % 8, of the byte that `picks` chooses for it within its half of `bytes`.
INLINE __m256i own_bits(__m256i bytes, __m256i picks) {
    return _mm256_and_si256(_mm256_shuffle_epi8(bytes, picks), _mm256_set1_epi64x((long long)0x8040201008040201U));
}

// Picks the four bytes of a 32-bit lane, eight times each.
INLINE __m256i pick_word(int word) {
    const long long each_byte = 0x0101010101010101;
    const long long first = 4 * word * each_byte;
    return _mm256_setr_epi64x(first, first + each_byte, first + 2 * each_byte, first + 3 * each_byte);
}
