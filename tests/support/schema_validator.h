// A plain JSON Schema validator that shares no code with the library's constraints.
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum { SCHEMA_BROKEN, SCHEMA_SATISFIED, SCHEMA_TOO_INTRICATE } schema_verdict;

// References are "#" or "#/$defs/NAME", and patterns are "^" and a fixed start.
schema_verdict schema_judge(json_t *root, json_t *value);
bool schema_validates(json_t *root, json_t *value);
