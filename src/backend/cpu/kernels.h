// The CPU's inner loops. Plain C fills the table, and each instruction set overrides what it can.
#pragma once

#include "format/weight_type.h"

#include <stdalign.h>
#include <stdbool.h>

enum {
    EM_CHUNK_WIDTH = 256,
    EM_GROUP_WIDTH = 32,
    EM_CHUNK_GROUPS = EM_CHUNK_WIDTH / EM_GROUP_WIDTH,
    EM_LANES = 16,                       // weight rows or attention heads side by side
    EM_STRIP_INPUTS = 256,               // the most inputs of a strip
    EM_STRIP_SCRATCH_BYTES = 160 * 1024, // enough for any kernel
};

// 256 activations in 8 bits, with a scale for each group of 32 so that an outlier blurs only its neighbours.
// The last chunk of a row is padded with zeros.
typedef struct {
    alignas(32) int8_t codes[EM_CHUNK_WIDTH]; // -127 to 127
    float scales[EM_CHUNK_GROUPS];
    // Of the values that the codes stand for. They let a kernel apply a group's offset in one product.
    float sums[EM_CHUNK_GROUPS];
    float half_sums[2][EM_CHUNK_GROUPS];
} em_input_chunk;

// out[input][row] = scale * (weights[row] . inputs[input]). An output's bits do not depend on which other rows are in
// the strip, which is what frees results from the thread count.
typedef struct {
    const em_weight_type *type;
    const uint8_t *weights;
    int rows, columns;
    float scale;
    const void *const *inputs; // each is floats or chunks, as the type's kernel asks
    int input_count;
    float *out;
    size_t out_stride;
    void *scratch; // EM_STRIP_SCRATCH_BYTES, aligned for any vector
} em_strip;

typedef struct {
    void (*multiply)(const em_strip *strip);
    bool takes_chunks;
    em_decode_fn *decode;
} em_type_kernels;

// out[i][lane] += sum over k < depth of factors[i][first + k * step] * lanes[k][lane]
typedef struct {
    float *out; // [count][EM_LANES]
    const float *const *factors;
    int count;
    size_t first, step;
    const float *lanes; // [depth][EM_LANES]
    int depth;
} em_lane_product;

// The running softmax of EM_LANES heads.
typedef struct {
    alignas(64) float maximum[EM_LANES];
    float total[EM_LANES];
} em_softmax;

typedef struct {
    const char *name;
    em_type_kernels types[EM_TYPE_ID_LIMIT];

    // NULL if no type takes chunks.
    void (*quantise)(em_input_chunk *out, const float *values, int count);
    void (*multiply_lanes)(const em_lane_product *product);
    // Turns scores, [count][EM_LANES], into weights relative to the new maximum, and rescales `weighted_sum`,
    // [width][EM_LANES], to that maximum.
    void (*advance_softmax)(em_softmax *softmax, float *scores, int count, float *weighted_sum, int width);
    // gate = g * sigmoid(alpha * g) * (u + 1), with g capped at `limit` and u held within it.
    void (*activate)(float *gate, const float *up, int count, float alpha, float limit);
    float (*maximum)(const float *values, int count);
} em_kernels;

void em_kernels_plain(em_kernels *kernels);
// The best that this processor can run.
void em_kernels_best(em_kernels *kernels);

float em_dot(const float *left, const float *right, int count);
