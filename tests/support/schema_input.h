// The input of the fuzz targets that take a schema: a byte of flags, the schema on one line, and a model's output.
#pragma once

#include "chat/json.h"

typedef struct {
    uint8_t flags;
    json_t *schema; // NULL if the input has none; the caller owns it
    em_string output;
} schema_input;

schema_input read_schema_input(const uint8_t *data, size_t size);

// It changes the schema as JSON, or else has `mutate_bytes` change the output or all.
size_t mutate_schema_input(uint8_t *data, size_t size, size_t most_bytes, uint64_t seed,
                           size_t (*mutate_bytes)(uint8_t *data, size_t size, size_t most_bytes));

// libFuzzer has the first, and calls the second if a target defines it.
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most_bytes);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_bytes, unsigned seed);
