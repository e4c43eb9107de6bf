#include "backend/cpu/x86/avx2_tiles.h"

// A band's tiles go column range by column range, so that the inputs of a range stay in the second-level cache.
enum { BAND_TILES = 8, BAND_ROWS = BAND_TILES * EM_LANES };

typedef struct {
    alignas(64) uint8_t tile[TILE_BYTES];
    float sums[BAND_TILES][EM_STRIP_INPUTS * EM_LANES];
} band_scratch;
_Static_assert(sizeof(band_scratch) <= EM_STRIP_SCRATCH_BYTES, "the scratch memory holds a band");

typedef struct {
    const uint8_t *rows[EM_LANES];
    size_t row_bytes;
} tile_source;

// Lanes past the strip's end repeat its last row.
static tile_source source_of(const em_strip *strip, int first_row, int first_column, int columns) {
    const size_t row_bytes = em_row_bytes(strip->type, strip->columns);
    const uint8_t *start = strip->weights + em_row_bytes(strip->type, first_column);
    tile_source source = {.row_bytes = em_row_bytes(strip->type, columns)};
    for (int lane = 0; lane < EM_LANES; lane++)
        source.rows[lane] = start + EM_MIN(first_row + lane, strip->rows - 1) * row_bytes;
    return source;
}

static void prefetch_rows(const tile_source *source, int first_lane, int end_lane) {
    for (int lane = first_lane; lane < end_lane; lane++)
        for (size_t at = 0; at < source->row_bytes + CACHE_LINE_BYTES; at += CACHE_LINE_BYTES)
            _mm_prefetch((const char *)source->rows[lane] + EM_MIN(at, source->row_bytes - 1), _MM_HINT_T1);
}

// The hardware does not foresee a tile's short runs, so the next tile is fetched bit by bit during this one's sums.
static void accumulate_all(const weight_tile *tile, const tile_method *method, float *sums, const tile_source *next) {
    const int input_count = tile->strip->input_count;
    for (int first = 0; first < input_count; first += method->inputs_at_once) {
        const int end = EM_MIN(first + method->inputs_at_once, input_count);
        prefetch_rows(next, EM_LANES * first / input_count, EM_LANES * end / input_count);
        method->accumulate(tile, sums + first * EM_LANES, first, end - first);
    }
}

static void write_sums(const em_strip *strip, const float *sums, int first_row) {
    const __m256 scale = _mm256_set1_ps(strip->scale);
    const int rows = EM_MIN(strip->rows - first_row, EM_LANES);
    for (int input = 0; input < strip->input_count; input++, sums += EM_LANES) {
        float *out = strip->out + input * strip->out_stride + first_row;
        int lane = 0;
        for (; lane + 8 <= rows; lane += 8)
            _mm256_storeu_ps(out + lane, _mm256_mul_ps(scale, _mm256_load_ps(sums + lane)));
        for (; lane < rows; lane++)
            out[lane] = strip->scale * sums[lane];
    }
}

static void multiply_band(const em_strip *strip, const tile_method *method, const void *format, int first_row) {
    band_scratch *scratch = strip->scratch;
    const int tiles = EM_MIN(EM_DIVIDE_UP(strip->rows - first_row, EM_LANES), BAND_TILES);
    for (int i = 0; i < tiles; i++)
        memset(scratch->sums[i], 0, sizeof(float) * strip->input_count * EM_LANES);

    weight_tile tile = {strip, format, 0, EM_MIN(strip->columns, method->tile_columns), scratch->tile};
    tile_source source = source_of(strip, first_row, 0, tile.columns);
    while (tile.columns > 0) {
        const int next_column = tile.first_column + tile.columns;
        const int next_columns = EM_MIN(strip->columns - next_column, method->tile_columns);
        for (int i = 0; i < tiles; i++) {
            method->unpack(&tile, source.rows);
            if (i + 1 < tiles)
                source = source_of(strip, first_row + (i + 1) * EM_LANES, tile.first_column, tile.columns);
            else if (next_columns > 0)
                source = source_of(strip, first_row, next_column, next_columns);
            accumulate_all(&tile, method, scratch->sums[i], &source);
        }
        tile.first_column = next_column;
        tile.columns = next_columns;
    }
    for (int i = 0; i < tiles; i++)
        write_sums(strip, scratch->sums[i], first_row + i * EM_LANES);
}

void em_avx2_multiply_tiles(const em_strip *strip, const tile_method *method, const void *format) {
    for (int first_row = 0; first_row < strip->rows; first_row += BAND_ROWS)
        multiply_band(strip, method, format, first_row);
}
