// The table of weight types, each with the plain decoder that defines it.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The values are ggml's type ids, as files store them.
typedef enum {
    EM_F32 = 0,
    EM_F16 = 1,
    EM_Q4_0 = 2,
    EM_Q4_1 = 3,
    EM_Q5_0 = 6,
    EM_Q5_1 = 7,
    EM_Q8_0 = 8,
    EM_Q2_K = 10,
    EM_Q3_K = 11,
    EM_Q4_K = 12,
    EM_Q5_K = 13,
    EM_Q6_K = 14,
    EM_IQ2_XXS = 16,
    EM_IQ2_XS = 17,
    EM_IQ3_XXS = 18,
    EM_IQ1_S = 19,
    EM_IQ4_NL = 20,
    EM_IQ3_S = 21,
    EM_IQ2_S = 22,
    EM_IQ4_XS = 23,
    EM_IQ1_M = 29,
    EM_BF16 = 30,
    EM_TQ2_0 = 35,
    EM_MXFP4 = 39,
    EM_NVFP4 = 40,
    EM_TYPE_ID_LIMIT,
} em_type_id;

// `count` is a whole number of blocks.
typedef void em_decode_fn(float *out, const void *blocks, size_t count);
typedef void em_encode_fn(void *blocks, const float *values, size_t count);

typedef struct {
    em_type_id id;
    const char *name;
    int block_weights;
    int block_bytes;
    em_decode_fn *decode;
    em_encode_fn *encode; // only the cache's types have one
} em_weight_type;

// NULL for an id that is not in the table.
const em_weight_type *em_weight_type_by_id(uint32_t id);

// For an error message: " (whose type an unknown id is)", or "".
const char *em_foreign_type_note(uint32_t id);

static inline size_t em_row_bytes(const em_weight_type *type, size_t weights) {
    return weights / (size_t)type->block_weights * (size_t)type->block_bytes;
}
