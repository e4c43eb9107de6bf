// Reads the text of an element that has no children as a value other than a string.
#pragma once

#include "chat/schema.h"

// Both give false if memory runs out. The caller owns `*value`.

// `types` are those that the schema names, or 0. `*value` is NULL if the text can only be a string.
bool em_read_element_text(json_t **value, em_string text, unsigned types);
// Of a call without elements: the JSON object that stands there, or else an empty one.
bool em_read_call_text(json_t **value, em_string text);
