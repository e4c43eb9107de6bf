// Memory that grows: arrays of any type, and a buffer of bytes.
#pragma once

#include "base/error.h"
#include "base/util.h"

// Gives `items`, perhaps moved, with room for `needed` of them. If memory runs out it gives NULL and changes nothing.
void *em_grow(void *items, size_t *capacity, size_t needed, size_t item_bytes);

// Starts zeroed. Once memory has run out it takes no more bytes, so a writer needs to check only at the end.
typedef struct {
    char *data; // NULL, or followed by a NUL
    size_t length, capacity;
    bool failed;
} em_buffer;

void em_buffer_append(em_buffer *buffer, em_string bytes);
void em_buffer_append_text(em_buffer *buffer, const char *text);
// Empties the buffer and keeps its memory.
void em_buffer_clear(em_buffer *buffer);
void em_buffer_free(em_buffer *buffer);

// Its `data` is never NULL.
static inline em_string em_buffer_string(const em_buffer *buffer) {
    return (em_string){buffer->data ? buffer->data : "", buffer->length};
}

static inline emtri_status em_buffer_status(const em_buffer *buffer, emtri_error *error) {
    return buffer->failed ? EM_OUT_OF_MEMORY(error) : EMTRI_OK;
}
