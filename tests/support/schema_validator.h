// A plain JSON Schema validator that shares no code with the library's constraints.
#pragma once

#include <jansson.h>
#include <stdbool.h>

// References are "#" or "#/$defs/NAME", and patterns are "^" and a fixed start.
bool schema_validates(json_t *root, json_t *value);
