// Small random models, which checkpoint.py writes when the tests are built.
#pragma once

#include "emtri.h"

enum { RANDOM_MODEL_VOCABULARY = 320, RANDOM_MODEL_BLOCK_TOKENS = 16, RANDOM_MODEL_CHOSEN_BLOCKS = 3 };

// Seeds 0 and 1 exist. Their headers are equal and their weights differ. The path is valid until the next call.
const char *random_model_path(int seed);
emtri_model *random_model_open(int seed);

// The caller frees them.
int32_t *random_tokens(int count, uint64_t seed);
