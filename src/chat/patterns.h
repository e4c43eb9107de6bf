// The regular expressions of `patternProperties`, each compiled when it is first needed.
#pragma once

#include "chat/json.h"

// About what one match costs, in visits to a schema.
enum { EM_PATTERN_WORK = 16 };

// Starts zeroed.
typedef struct {
    json_t *index_by_text;
    struct em_pattern *items;
    size_t count, capacity;
} em_patterns;

// A pattern that does not compile, or backtracks too long, does not match. Sets `*failed` if memory runs out.
bool em_pattern_matches(em_patterns *patterns, em_string text, em_string name, bool *failed);
void em_patterns_free(em_patterns *patterns);
