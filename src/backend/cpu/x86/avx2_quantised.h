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

enum { MAX_CHUNK_BYTES = 8 * 34, FEW_INPUTS = 4, DOT_STREAMS = 8 };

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

INLINE __m256 spread_lane(__m256 lanes, int lane) {
    switch (lane) {
    case 0:
        return _mm256_permute_ps(lanes, 0x00);
    case 1:
        return _mm256_permute_ps(lanes, 0x55);
    case 2:
        return _mm256_permute_ps(lanes, 0xAA);
    default:
        return _mm256_permute_ps(lanes, 0xFF);
    }
}

// Adds a chunk's dot product to `sum`, spread over its lanes.
INLINE __m256 add_chunk_dot(__m256 sum, chunk_traits traits, const weight_chunk *weights, const em_input_chunk *input) {
    const __m256 input_scales = _mm256_load_ps(input->scales);
    const __m256 first = _mm256_mul_ps(weights->scales[0], input_scales);
    const __m256 last = traits.split_groups ? _mm256_mul_ps(weights->scales[1], input_scales) : first;
    // A group's first 16 products end in a vector's lower half, and its last 16 in the upper.
    const __m256 scales[2] = {_mm256_permute2f128_ps(first, last, 0x20), _mm256_permute2f128_ps(first, last, 0x31)};
    UNROLL
    for (int group = 0; group < EM_CHUNK_GROUPS; group++) {
        const __m256i inputs = load_256(input->codes + group * EM_GROUP_WIDTH);
        const __m256i dots = widen_sums(multiply_bytes(traits.range, weights->codes[group], inputs));
        sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), spread_lane(scales[group / 4], group % 4), sum);
    }
    if (traits.range == CODES_SIGNED)
        return sum;
    if (!traits.split_groups)
        return _mm256_fmadd_ps(weights->offsets[0], _mm256_load_ps(input->sums), sum);
    sum = _mm256_fmadd_ps(weights->offsets[0], _mm256_load_ps(input->half_sums[0]), sum);
    return _mm256_fmadd_ps(weights->offsets[1], _mm256_load_ps(input->half_sums[1]), sum);
}

// One row of each stream, with every input.
INLINE void dot_stream_rows(const em_strip *strip, chunk_traits traits, unpack_fn *unpack, const int input_count,
                            const uint8_t *const rows[DOT_STREAMS], size_t row_bytes, __m256 sums[][DOT_STREAMS]) {
    alignas(32) uint8_t padded[MAX_CHUNK_BYTES];
    for (size_t at = 0, chunk = 0; at < row_bytes; at += traits.chunk_bytes, chunk++) {
        for (int stream = 0; stream < DOT_STREAMS; stream++) {
            const void *blocks = rows[stream] + at;
            if (__builtin_expect(row_bytes - at < traits.chunk_bytes, 0))
                blocks = em_avx2_pad_chunk(padded, blocks, row_bytes - at);
            const weight_chunk weights = unpack(blocks);
            for (int input = 0; input < input_count; input++) {
                const em_input_chunk *inputs = strip->inputs[input];
                sums[input][stream] = add_chunk_dot(sums[input][stream], traits, &weights, &inputs[chunk]);
            }
        }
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
