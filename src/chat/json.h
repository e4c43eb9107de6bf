// JSON as Python reads and writes it, since the model learned its prompts from Python.
#pragma once

#include "base/buffer.h"

#include <jansson.h>

enum {
    EM_JSON_MAX_DEPTH = 256,
    // A parsed value takes up to 80 times the memory of its text, so a request's size alone would bound too little.
    EM_JSON_MAX_VALUES = 1 << 21,
};

// This skips a byte order mark, reads a lone surrogate as U+FFFD and keeps integers of any size.
// `what` names the text in an error. The caller owns `*value`.
emtri_status em_json_parse(json_t **value, em_string text, const char *what, emtri_error *error);
// The same, adding the text's values to `*values`, which must stay within EM_JSON_MAX_VALUES.
emtri_status em_json_parse_counted(json_t **value, em_string text, const char *what, size_t *values,
                                   emtri_error *error);

// jansson takes a long integer for a string, so use these two in place of its own tests. Each gives a NULL `data`
// if `value` is NULL or of another kind.
em_string em_json_string(const json_t *value);
em_string em_json_long_integer(const json_t *value);

// NULL if `object` is no object, or the member is absent or null.
json_t *em_json_member(const json_t *object, const char *key);

// As json.dumps(value, ensure_ascii=False).
void em_json_write(em_buffer *out, json_t *value);
// A string, or a part of one, without its quotes.
void em_json_write_escaped(em_buffer *out, em_string text);

// How many of the first bytes stand for themselves in a string.
static inline size_t em_json_plain_bytes(em_string text) {
    size_t at = 0;
    while (at < text.length && (uint8_t)text.data[at] >= ' ' && text.data[at] != '"' && text.data[at] != '\\')
        at++;
    return at;
}

// The key that an iterator of jansson stands at.
static inline em_string em_json_key(void *iterator) {
    return (em_string){json_object_iter_key(iterator), json_object_iter_key_len(iterator)};
}
