// Text that grows in memory, and JSON written to it.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

// It must not move while it is open. `data` and `length` are current after em_text_sync.
typedef struct {
    FILE *file;
    char *data;
    size_t length;
    bool failed; // memory ran out
} em_text;

bool em_text_open(em_text *text);
// False once anything was lost.
bool em_text_sync(em_text *text);
// Syncs for the last time, and keeps the data.
bool em_text_close(em_text *text);
// Does nothing to a zeroed text.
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
