// Looking things up in a JSON Schema.
#pragma once

#include "chat/json.h"

// The schema that a `$ref` names within `root`: "#", a JSON pointer or an anchor after "#", each perhaps behind the
// `$id` of a schema in `root`. Borrowed, and NULL if there is none. An anchor or an `$id` takes a walk over `root`.
json_t *em_schema_resolve(json_t *root, em_string reference);
