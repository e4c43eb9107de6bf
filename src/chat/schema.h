// Looking things up in a JSON Schema.
#pragma once

#include "chat/json.h"

// The schema that a `$ref` names within `root`: "#", a JSON pointer or an anchor after "#", each perhaps behind the
// `$id` of a schema in `root`. Borrowed, and NULL if there is none. An anchor or an `$id` takes a walk over `root`.
json_t *em_schema_resolve(json_t *root, em_string reference);

// The schema that `array_schema` itself gives the entry at `index`, or NULL.
json_t *em_schema_of_entry(const json_t *array_schema, size_t index);

// For `patternProperties`. A pattern that does not compile, or backtracks too long, does not match.
bool em_schema_pattern_matches(em_string pattern, em_string name);
