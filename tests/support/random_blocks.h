// Random weights of any type, for the kernels' tests and benchmark.
#pragma once

#include "format/weight_type.h"

// Random bits, redrawn block by block until the weights are of ordinary size. The caller frees them.
uint8_t *random_blocks(const em_weight_type *type, size_t weights, uint64_t *random);

// Uniform within +-`magnitude`. The caller frees them.
float *random_floats(size_t count, float magnitude, uint64_t *random);
