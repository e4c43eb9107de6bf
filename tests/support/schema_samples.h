// Random JSON Schemas, each with a value that satisfies it.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    json_t *schema, *value;
} schema_sample;

// A tool's arguments are an object. The value's undeclared members come last. The caller owns both.
schema_sample random_schema_sample(uint64_t *random, bool is_arguments);
