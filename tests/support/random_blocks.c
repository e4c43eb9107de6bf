#include "support/random_blocks.h"

#include "base/memory.h"
#include "format/random_weights.h"

#include <stdlib.h>

static void *allocate(size_t bytes) {
    void *memory = em_allocate(bytes);
    if (!memory)
        abort();
    return memory;
}

uint8_t *random_blocks(const em_weight_type *type, size_t weights, uint64_t *random) {
    uint8_t *blocks = allocate(em_row_bytes(type, weights));
    em_random_blocks(blocks, type, weights, random);
    return blocks;
}

float *random_floats(size_t count, float magnitude, uint64_t *random) {
    float *values = allocate(count * sizeof *values);
    em_random_floats(values, count, magnitude, random);
    return values;
}
