// The matrix product for many inputs: weights are unpacked once into a tile that every input then passes.
#pragma once

#include "backend/cpu/x86/avx2_vector.h"

// EM_LANES rows by some columns, each row in a lane. It stays in the first-level cache.
enum { TILE_BYTES = 24 * 1024 };

typedef struct {
    const em_strip *strip;
    const void *format; // the method's own
    int first_column, columns;
    void *data;
} weight_tile;

typedef struct {
    int tile_columns; // a multiple of EM_CHUNK_WIDTH
    // `rows` point at the tile's first column.
    void (*unpack)(const weight_tile *tile, const uint8_t *const rows[EM_LANES]);
    // Adds to sums, [count][EM_LANES], for the inputs from `first_input` on.
    void (*accumulate)(const weight_tile *tile, float *sums, int first_input, int count);
    int inputs_at_once; // what `accumulate` is best at
} tile_method;

void em_avx2_multiply_tiles(const em_strip *strip, const tile_method *method, const void *format);
