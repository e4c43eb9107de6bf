#include "format/random_weights.h"

#include "base/util.h"

#include <math.h>

// Blocks of like size make every one of them count in a dot product.
static bool is_ordinary(const em_weight_type *type, const uint8_t *block) {
    float weights[256];
    type->decode(weights, block, type->block_weights);
    bool has_large = false;
    for (int i = 0; i < type->block_weights; i++) {
        if (!(fabsf(weights[i]) < EM_LARGEST_RANDOM_WEIGHT))
            return false;
        has_large |= fabsf(weights[i]) > 0.25F;
    }
    return has_large;
}

void em_random_blocks(uint8_t *out, const em_weight_type *type, size_t weights, uint64_t *random) {
    for (uint8_t *block = out; block < out + em_row_bytes(type, weights); block += type->block_bytes) {
        do {
            for (int i = 0; i < type->block_bytes; i += (int)sizeof(uint64_t)) {
                const uint64_t bits = em_random_next(random);
                memcpy(block + i, &bits, EM_MIN(type->block_bytes - i, (int)sizeof bits));
            }
        } while (!is_ordinary(type, block));
    }
}

void em_random_floats(float *out, size_t count, float magnitude, uint64_t *random) {
    for (size_t i = 0; i < count; i++)
        out[i] = magnitude * (float)(2 * em_random_unit(random) - 1);
}
