// Products of F32, F16 and BF16 weights with float32 inputs.
#include "backend/cpu/x86/avx2_tiles.h"

enum { FEW_INPUTS = 8, BEST_FACTORS = 6 };

// ---- Lanes times factors: the core of tiled products and of attention ----

INLINE void multiply_lanes_by(const em_lane_product *product, int first, const int count) {
    float *out = product->out + first * EM_LANES;
    const float *factors[BEST_FACTORS];
    __m256 sums[BEST_FACTORS][2];
    UNROLL
    for (int i = 0; i < count; i++) {
        factors[i] = product->factors[first + i] + product->first;
        sums[i][0] = _mm256_loadu_ps(out + i * EM_LANES);
        sums[i][1] = _mm256_loadu_ps(out + i * EM_LANES + 8);
    }
    const size_t step = product->step;
    const float *end = product->lanes + product->depth * EM_LANES;
    size_t at = 0;
    for (const float *lanes = product->lanes; lanes < end; lanes += EM_LANES, at += step) {
        const __m256 low = _mm256_loadu_ps(lanes);
        const __m256 high = _mm256_loadu_ps(lanes + 8);
        UNROLL
        for (int i = 0; i < count; i++) {
            const __m256 factor = _mm256_set1_ps(factors[i][at]);
            sums[i][0] = _mm256_fmadd_ps(factor, low, sums[i][0]);
            sums[i][1] = _mm256_fmadd_ps(factor, high, sums[i][1]);
        }
    }
    UNROLL
    for (int i = 0; i < count; i++) {
        _mm256_storeu_ps(out + i * EM_LANES, sums[i][0]);
        _mm256_storeu_ps(out + i * EM_LANES + 8, sums[i][1]);
    }
}

// Fewer than four factors at once cannot hide the latency of a multiply-add, so 8 is taken as 4 + 4.
void em_avx2_multiply_lanes(const em_lane_product *product) {
    int done = 0;
    for (; product->count - done >= BEST_FACTORS && product->count - done != 8; done += BEST_FACTORS)
        multiply_lanes_by(product, done, BEST_FACTORS);
    for (; product->count - done >= 4; done += 4)
        multiply_lanes_by(product, done, 4);
    for (; product->count - done >= 2; done += 2)
        multiply_lanes_by(product, done, 2);
    if (done < product->count)
        multiply_lanes_by(product, done, 1);
}

// ---- The three types ----

INLINE size_t value_bytes(em_type_id type) {
    return type == EM_F32 ? sizeof(float) : sizeof(uint16_t);
}

INLINE __m256 load_eight(em_type_id type, const void *row, size_t column) {
    const void *values = (const uint8_t *)row + column * value_bytes(type);
    if (type == EM_F16)
        return _mm256_cvtph_ps(load_128(values));
    if (type == EM_BF16)
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_128(values)), 16));
    return _mm256_loadu_ps(values);
}

// The last columns of a row whose length is no multiple of eight, padded with zeros.
static __m256 load_rest(em_type_id type, const void *row, size_t column, size_t columns) {
    uint8_t padded[sizeof(__m256)] = {0};
    memcpy(padded, (const uint8_t *)row + column * value_bytes(type), (columns - column) * value_bytes(type));
    return load_eight(type, padded, 0);
}

INLINE void decode(em_type_id type, float *out, const void *values, size_t count) {
    size_t done = 0;
    for (; done + 8 <= count; done += 8)
        _mm256_storeu_ps(out + done, load_eight(type, values, done));
    if (done < count) {
        const __m256 rest = load_rest(type, values, done, count);
        memcpy(out + done, &rest, (count - done) * sizeof *out);
    }
}

// ---- Few inputs: eight running dot products, of 8 / `input_count` rows with each input ----

INLINE __m256 dot_eight(em_type_id type, const uint8_t *const *rows, const void *const *inputs, const int input_count,
                        size_t columns) {
    __m256 sums[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] = _mm256_setzero_ps();
    size_t column = 0;
    for (; column + 8 <= columns; column += 8) {
        UNROLL
        for (int i = 0; i < 8; i++)
            sums[i] = _mm256_fmadd_ps(load_eight(type, rows[i / input_count], column),
                                      load_eight(EM_F32, inputs[i % input_count], column), sums[i]);
    }
    if (column < columns) {
        UNROLL
        for (int i = 0; i < 8; i++)
            sums[i] = _mm256_fmadd_ps(load_rest(type, rows[i / input_count], column, columns),
                                      load_rest(EM_F32, inputs[i % input_count], column, columns), sums[i]);
    }
    return sum_each(sums);
}

INLINE void dot_rows(em_type_id type, const em_strip *strip, int first_input, const int input_count) {
    const row_streams streams = streams_of(strip, 8 / input_count);
    const size_t row_bytes = strip->columns * value_bytes(type);
    for (int step = 0; step < streams.length; step++) {
        const uint8_t *rows[8];
        UNROLL
        for (int stream = 0; stream < streams.count; stream++)
            rows[stream] = strip->weights + stream_row(strip, streams, stream, step) * row_bytes;
        float dots[8];
        const __m256 unscaled = dot_eight(type, rows, strip->inputs + first_input, input_count, strip->columns);
        _mm256_storeu_ps(dots, _mm256_mul_ps(unscaled, _mm256_set1_ps(strip->scale)));
        UNROLL
        for (int i = 0; i < 8; i++) {
            float *out = strip->out + (first_input + i % input_count) * strip->out_stride;
            out[stream_row(strip, streams, i / input_count, step)] = dots[i];
        }
    }
}

INLINE void multiply_few(em_type_id type, const em_strip *strip) {
    int done = 0;
    for (; strip->input_count - done >= 4; done += 4)
        dot_rows(type, strip, done, 4);
    for (; strip->input_count - done >= 2; done += 2)
        dot_rows(type, strip, done, 2);
    if (done < strip->input_count)
        dot_rows(type, strip, done, 1);
}

// ---- Many inputs: a tile is [column][lane] in float32 ----

_Static_assert(sizeof(float) * EM_CHUNK_WIDTH * EM_LANES <= TILE_BYTES, "a tile fits");

static void unpack_tile(const weight_tile *tile, const uint8_t *const rows[EM_LANES]) {
    em_decode_fn *const *decode_row = tile->format;
    alignas(32) float decoded[8][EM_CHUNK_WIDTH];
    for (int first_lane = 0; first_lane < EM_LANES; first_lane += 8) {
        for (int i = 0; i < 8; i++)
            (*decode_row)(decoded[i], rows[first_lane + i], tile->columns);
        for (int column = 0; column < tile->columns; column += 8)
            transpose_words((float *)tile->data + column * EM_LANES + first_lane, sizeof(float) * EM_LANES,
                            &decoded[0][column], sizeof decoded[0]);
    }
}

static void accumulate_tile(const weight_tile *tile, float *sums, int first_input, int count) {
    const float *factors[BEST_FACTORS];
    for (int i = 0; i < count; i++)
        factors[i] = tile->strip->inputs[first_input + i];
    em_avx2_multiply_lanes(&(em_lane_product){sums, factors, count, tile->first_column, 1, tile->data, tile->columns});
}

static const tile_method float_tiles = {EM_CHUNK_WIDTH, unpack_tile, accumulate_tile, BEST_FACTORS};

#define FLOAT_TYPE(type, decode_name, multiply_name)                                                                   \
    static void decode_name(float *out, const void *values, size_t count) {                                            \
        decode(type, out, values, count);                                                                              \
    }                                                                                                                  \
    static void multiply_name(const em_strip *strip) {                                                                 \
        em_decode_fn *decode_row = decode_name;                                                                        \
        if (strip->input_count <= FEW_INPUTS)                                                                          \
            multiply_few(type, strip);                                                                                 \
        else                                                                                                           \
            em_avx2_multiply_tiles(strip, &float_tiles, &decode_row);                                                  \
    }

FLOAT_TYPE(EM_F32, decode_f32, multiply_f32)
FLOAT_TYPE(EM_F16, decode_f16, multiply_f16)
FLOAT_TYPE(EM_BF16, decode_bf16, multiply_bf16)

void em_avx2_add_float_types(em_kernels *kernels) {
    kernels->types[EM_F32] = (em_type_kernels){.multiply = multiply_f32, .decode = decode_f32};
    kernels->types[EM_F16] = (em_type_kernels){.multiply = multiply_f16, .decode = decode_f16};
    kernels->types[EM_BF16] = (em_type_kernels){.multiply = multiply_bf16, .decode = decode_bf16};
}
