// Seeded weights of any type, for trying kernels.
#pragma once

#include "format/weight_type.h"

enum { EM_LARGEST_RANDOM_WEIGHT = 64 };

// Random bits, redrawn block by block until the weights are of ordinary size.
void em_random_blocks(uint8_t *out, const em_weight_type *type, size_t weights, uint64_t *random);

// Uniform within +-`magnitude`.
void em_random_floats(float *out, size_t count, float magnitude, uint64_t *random);
