#include "support/random_blocks.h"

#include "base/memory.h"
#include "base/util.h"

#include <math.h>
#include <stdlib.h>

static void *allocate(size_t bytes) {
    void *memory = em_allocate(bytes);
    if (!memory)
        abort();
    return memory;
}

// Blocks of like size make every one of them count in a dot product.
static bool is_ordinary(const em_weight_type *type, const uint8_t *block) {
    float weights[256];
    type->decode(weights, block, type->block_weights);
    float largest = 0;
    for (int i = 0; i < type->block_weights; i++) {
        if (!isfinite(weights[i]))
            return false;
        largest = fmaxf(largest, fabsf(weights[i]));
    }
    return largest > 0.25F && largest < 64;
}

uint8_t *random_blocks(const em_weight_type *type, size_t weights, uint64_t *random) {
    const size_t bytes = em_row_bytes(type, weights);
    uint8_t *blocks = allocate(bytes);
    for (uint8_t *block = blocks; block < blocks + bytes; block += type->block_bytes) {
        do {
            for (int i = 0; i < type->block_bytes; i += (int)sizeof(uint64_t)) {
                const uint64_t bits = em_random_next(random);
                memcpy(block + i, &bits, EM_MIN(type->block_bytes - i, (int)sizeof bits));
            }
        } while (!is_ordinary(type, block));
    }
    return blocks;
}

float *random_floats(size_t count, float magnitude, uint64_t *random) {
    float *values = allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = magnitude * (float)(2 * em_random_unit(random) - 1);
    return values;
}
