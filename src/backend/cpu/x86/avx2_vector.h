// What the AVX2 kernels share: small vector helpers and the walk over a strip's rows.
#pragma once

#include "backend/cpu/kernels.h"
#include "base/util.h"

#include <immintrin.h>

// A kernel is written once with its shape as parameters, and specialised by inlining it where they are constants.
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ // it would take the count literally, before inlining has made the loop short
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

enum { CACHE_LINE_BYTES = 64 };

void em_avx2_add_float_types(em_kernels *kernels);
void em_avx2_add_block_types(em_kernels *kernels);
void em_avx2_add_grid_types(em_kernels *kernels);
void em_avx2_multiply_lanes(const em_lane_product *product);

INLINE __m256i load_256(const void *bytes) {
    return _mm256_loadu_si256(bytes);
}

INLINE __m128i load_128(const void *bytes) {
    return _mm_loadu_si128(bytes);
}

INLINE uint32_t load_u32(const void *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

INLINE uint64_t load_u64(const void *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// Stops the compiler from reordering a chain of integer additions, which makes it run out of registers.
INLINE __m256i settled(__m256i value) {
    __asm__("" : "+x"(value));
    return value;
}

// Lane i is the sum of the lanes of vectors[i].
INLINE __m256 sum_each(const __m256 vectors[8]) {
    const __m256 first = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0], vectors[1]), _mm256_hadd_ps(vectors[2], vectors[3]));
    const __m256 last = _mm256_hadd_ps(_mm256_hadd_ps(vectors[4], vectors[5]), _mm256_hadd_ps(vectors[6], vectors[7]));
    return _mm256_add_ps(_mm256_blend_ps(first, last, 0xF0), _mm256_permute2f128_ps(first, last, 0x21));
}

// Transposes 8 x 8 words of 32 bits. Strides are in bytes, and `out` is aligned.
INLINE void transpose_words(void *out, size_t out_stride, const void *rows, size_t row_stride) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        __m256 pairs[4]; // rows i and i + 4
        UNROLL
        for (int i = 0; i < 4; i++) {
            const char *row = (const char *)rows + i * row_stride + half * sizeof(__m128);
            pairs[i] = _mm256_loadu2_m128((const float *)(row + 4 * row_stride), (const float *)row);
        }
        const __m256 mixed[4] = {_mm256_unpacklo_ps(pairs[0], pairs[1]), _mm256_unpacklo_ps(pairs[2], pairs[3]),
                                 _mm256_unpackhi_ps(pairs[0], pairs[1]), _mm256_unpackhi_ps(pairs[2], pairs[3])};
        char *columns = (char *)out + 4 * half * out_stride;
        _mm256_store_ps((float *)columns, _mm256_shuffle_ps(mixed[0], mixed[1], 0x44));
        _mm256_store_ps((float *)(columns + out_stride), _mm256_shuffle_ps(mixed[0], mixed[1], 0xEE));
        _mm256_store_ps((float *)(columns + 2 * out_stride), _mm256_shuffle_ps(mixed[2], mixed[3], 0x44));
        _mm256_store_ps((float *)(columns + 3 * out_stride), _mm256_shuffle_ps(mixed[2], mixed[3], 0xEE));
    }
}

// With few inputs a product is bound by memory, and one sequential stream gets only half of the memory's rate. So a
// strip's rows are read as several streams, far apart: stream s covers rows from s * length on.
typedef struct {
    int length; // rows in each stream
    int count;
} row_streams;

INLINE row_streams streams_of(const em_strip *strip, int count) {
    return (row_streams){EM_DIVIDE_UP(strip->rows, count), count};
}

// Past the strip's end a stream repeats the last row, which gives the same result again.
INLINE int stream_row(const em_strip *strip, row_streams streams, int stream, int step) {
    return EM_MIN(stream * streams.length + step, strip->rows - 1);
}
