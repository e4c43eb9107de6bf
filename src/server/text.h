// Text that grows in memory, and JSON written to it.
#pragma once

#include <jansson.h>
#include <stdbool.h>

// It starts zeroed. This is no open_memstream, whose ferror does not tell of a write that found no memory.
typedef struct {
    char *data; // without a final NUL; NULL while nothing was added
    size_t length, capacity;
    bool failed; // something was lost, since memory ran out
} em_text;

void em_text_add(em_text *text, const void *bytes, size_t length);
void em_text_put(em_text *text, const char *string);
// For short pieces, of under 256 bytes.
__attribute__((format(printf, 2, 3))) void em_text_format(em_text *text, const char *format, ...);
// Never NULL.
const char *em_text_bytes(const em_text *text);
// NULL if memory runs out, or did.
json_t *em_text_string(const em_text *text);
void em_text_free(em_text *text);

// Both take over the reference, which is NULL if memory ran out. The second leaves out the outermost brackets.
void em_text_json(em_text *text, json_t *value);
void em_text_members(em_text *text, json_t *value);
// A server-sent event whose data is `value`. It has a name if the value has a "type".
void em_text_event(em_text *text, json_t *value);

// A string of any bytes, with U+FFFD for those that are no UTF-8. NULL if memory runs out.
json_t *em_repaired_string(const char *bytes, size_t length);
// A list of the bytes' values.
json_t *em_byte_list(const char *bytes, size_t length);
// These take over both references and give the first, or NULL if either is.
json_t *em_with_members(json_t *object, json_t *members);
json_t *em_with_item(json_t *list, json_t *item);

static inline bool em_begins_character(char byte) {
    return (byte & 0xC0) != 0x80;
}
