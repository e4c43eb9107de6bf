// The parts of quantised products that do not depend on the type: tiles of unpacked chunks, and decoding to floats.
#include "backend/cpu/x86/avx2_quantised.h"

#include "backend/cpu/x86/avx2_tiles.h"

enum { QUADS = EM_GROUP_WIDTH / 4, VECTORS = EM_LANES / 8, INPUTS_AT_ONCE = 3, TILE_CHUNKS = 4 };

// One group of 32 columns of a tile. A lane holds four adjacent codes of its row.
typedef struct {
    __m256i codes[QUADS][VECTORS];
    __m256 scales[2][VECTORS], offsets[2][VECTORS];
} tile_group;
_Static_assert(sizeof(tile_group) * TILE_CHUNKS * EM_CHUNK_GROUPS <= TILE_BYTES, "a tile fits");

const void *em_avx2_pad_chunk(uint8_t padded[MAX_CHUNK_BYTES], const void *blocks, size_t bytes) {
    memset(padded, 0, MAX_CHUNK_BYTES);
    return memcpy(padded, blocks, bytes);
}

// `columns` are left in the row from `blocks` on. Only types with blocks of 32 or 64 can end short of a chunk.
static void unpack_chunk(weight_chunk *out, const chunk_format *format, const uint8_t *blocks, size_t columns) {
    alignas(32) uint8_t padded[MAX_CHUNK_BYTES];
    if (columns < EM_CHUNK_WIDTH)
        blocks = em_avx2_pad_chunk(padded, blocks, format->traits.chunk_bytes * columns / EM_CHUNK_WIDTH);
    format->unpack(out, blocks);
}

void em_avx2_decode_chunks(float *out, const void *blocks, size_t count, const chunk_format *format) {
    const chunk_traits traits = format->traits;
    for (size_t done = 0; done < count; done += EM_CHUNK_WIDTH) {
        weight_chunk chunk;
        unpack_chunk(&chunk, format, (const uint8_t *)blocks + done / EM_CHUNK_WIDTH * traits.chunk_bytes,
                     count - done);
        const size_t end = EM_MIN(count - done, EM_CHUNK_WIDTH);
        for (size_t column = 0; column < end; column += 16) {
            const size_t group = column / EM_GROUP_WIDTH;
            const size_t half = traits.split_groups ? column / 16 % 2 : 0;
            const __m256 scale = _mm256_set1_ps(chunk.scales[half][group]);
            const __m256 offset = _mm256_set1_ps(traits.range == CODES_SIGNED ? 0 : chunk.offsets[half][group]);
            UNROLL
            for (size_t eight = column; eight < column + 16; eight += 8) {
                const __m256i codes = _mm256_cvtepi8_epi32(_mm_loadu_si64((const int8_t *)chunk.codes + eight));
                _mm256_storeu_ps(out + done + eight, _mm256_fmadd_ps(_mm256_cvtepi32_ps(codes), scale, offset));
            }
        }
    }
}

// Turns one chunk of eight rows on its side, into one vector of each of its groups.
static void transpose_chunks(tile_group *groups, int vector, const weight_chunk rows[8], chunk_traits traits) {
    for (int group = 0; group < EM_CHUNK_GROUPS; group++)
        transpose_words(&groups[group].codes[0][vector], sizeof groups->codes[0], &rows->codes[group], sizeof *rows);
    for (int half = 0; half <= traits.split_groups; half++) {
        transpose_words(&groups->scales[half][vector], sizeof *groups, &rows->scales[half], sizeof *rows);
        if (traits.range != CODES_SIGNED)
            transpose_words(&groups->offsets[half][vector], sizeof *groups, &rows->offsets[half], sizeof *rows);
    }
}

static void unpack_tile(const weight_tile *tile, const uint8_t *const rows[EM_LANES]) {
    const chunk_format *format = tile->format;
    for (int chunk = 0; chunk * EM_CHUNK_WIDTH < tile->columns; chunk++) {
        weight_chunk unpacked[EM_LANES];
        for (int lane = 0; lane < EM_LANES; lane++)
            unpack_chunk(&unpacked[lane], format, rows[lane] + chunk * format->traits.chunk_bytes,
                         tile->columns - chunk * EM_CHUNK_WIDTH);
        for (int vector = 0; vector < VECTORS; vector++)
            transpose_chunks((tile_group *)tile->data + chunk * EM_CHUNK_GROUPS, vector, unpacked + 8 * vector,
                             format->traits);
    }
}

// The integer dot products over `quad_count` quads of a group, for each input and vector.
INLINE void dot_quads(__m256i dots[][VECTORS], code_range range, const __m256i (*codes)[VECTORS],
                      const int8_t *const *inputs, const int quad_count, const int input_count) {
    const int run = EM_MIN(results_per_widening(range), quad_count);
    __m256i narrow[INPUTS_AT_ONCE][VECTORS];
    UNROLL
    for (int quad = 0; quad < quad_count; quad++) {
        UNROLL
        for (int input = 0; input < input_count; input++) {
            const __m256i four_inputs = _mm256_set1_epi32((int)load_u32(inputs[input] + 4 * quad));
            UNROLL
            for (int vector = 0; vector < VECTORS; vector++) {
                __m256i sums = multiply_bytes(range, codes[quad][vector], four_inputs);
                if (quad % run > 0)
                    sums = settled(_mm256_add_epi16(narrow[input][vector], sums));
                narrow[input][vector] = sums;
                if (quad % run < run - 1)
                    continue;
                sums = widen_sums(sums);
                dots[input][vector] = quad < run ? sums : settled(_mm256_add_epi32(dots[input][vector], sums));
            }
        }
    }
}

INLINE void accumulate_group(__m256 (*sums)[VECTORS], code_range range, const bool split, const tile_group *weights,
                             const em_input_chunk *const *chunks, int group, const int input_count) {
    const int quad_count = split ? QUADS / 2 : QUADS;
    UNROLL
    for (int half = 0; half <= split; half++) {
        const int8_t *inputs[INPUTS_AT_ONCE];
        UNROLL
        for (int input = 0; input < input_count; input++)
            inputs[input] = chunks[input]->codes + group * EM_GROUP_WIDTH + half * EM_GROUP_WIDTH / 2;
        __m256i dots[INPUTS_AT_ONCE][VECTORS];
        dot_quads(dots, range, weights->codes + half * quad_count, inputs, quad_count, input_count);
        UNROLL
        for (int input = 0; input < input_count; input++) {
            const __m256 input_scale = _mm256_set1_ps(chunks[input]->scales[group]);
            const __m256 input_sum =
                _mm256_set1_ps(split ? chunks[input]->half_sums[half][group] : chunks[input]->sums[group]);
            UNROLL
            for (int vector = 0; vector < VECTORS; vector++) {
                const __m256 scale = _mm256_mul_ps(weights->scales[half][vector], input_scale);
                __m256 sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots[input][vector]), scale, sums[input][vector]);
                if (range != CODES_SIGNED)
                    sum = _mm256_fmadd_ps(weights->offsets[half][vector], input_sum, sum);
                sums[input][vector] = sum;
            }
        }
    }
}

INLINE void accumulate_inputs(const weight_tile *tile, code_range range, const bool split, float *sums, int first_input,
                              const int input_count) {
    const em_input_chunk *chunks[INPUTS_AT_ONCE];
    UNROLL
    for (int input = 0; input < input_count; input++)
        chunks[input] =
            (const em_input_chunk *)tile->strip->inputs[first_input + input] + tile->first_column / EM_CHUNK_WIDTH;
    const tile_group *weights = tile->data;
    for (int column = 0; column < tile->columns; column += EM_CHUNK_WIDTH) {
        NO_UNROLL
        for (int group = 0; group < EM_CHUNK_GROUPS; group++)
            accumulate_group((__m256(*)[VECTORS])sums, range, split, weights++, chunks, group, input_count);
        UNROLL
        for (int input = 0; input < input_count; input++)
            chunks[input]++;
    }
}

INLINE void accumulate_with(const weight_tile *tile, code_range range, const bool split, float *sums, int first_input,
                            int count) {
    if (count == INPUTS_AT_ONCE)
        accumulate_inputs(tile, range, split, sums, first_input, INPUTS_AT_ONCE);
    else if (count == 2)
        accumulate_inputs(tile, range, split, sums, first_input, 2);
    else
        accumulate_inputs(tile, range, split, sums, first_input, 1);
}

INLINE void accumulate_range(const weight_tile *tile, code_range range, float *sums, int first_input, int count) {
    if (((const chunk_format *)tile->format)->traits.split_groups)
        accumulate_with(tile, range, SPLIT_GROUPS, sums, first_input, count);
    else
        accumulate_with(tile, range, WHOLE_GROUPS, sums, first_input, count);
}

static void accumulate_tile(const weight_tile *tile, float *sums, int first_input, int count) {
    switch (((const chunk_format *)tile->format)->traits.range) {
    case CODES_SIGNED:
        accumulate_range(tile, CODES_SIGNED, sums, first_input, count);
        break;
    case CODES_TO_127:
        accumulate_range(tile, CODES_TO_127, sums, first_input, count);
        break;
    case CODES_TO_63:
        accumulate_range(tile, CODES_TO_63, sums, first_input, count);
        break;
    case CODES_TO_31:
        accumulate_range(tile, CODES_TO_31, sums, first_input, count);
        break;
    case CODES_TO_15:
        accumulate_range(tile, CODES_TO_15, sums, first_input, count);
        break;
    }
}

void em_avx2_multiply_chunk_tiles(const em_strip *strip, const chunk_format *format) {
    static const tile_method method = {TILE_CHUNKS * EM_CHUNK_WIDTH, unpack_tile, accumulate_tile, INPUTS_AT_ONCE};
    em_avx2_multiply_tiles(strip, &method, format);
}
