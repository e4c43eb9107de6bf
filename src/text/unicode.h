// Checking UTF-8 and normalising it.
#pragma once

#include "base/buffer.h"

// U+FFFD.
#define EM_REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

// Whether the byte is a character's second or a later one.
static inline bool em_utf8_continues(char byte) {
    return (byte & 0xC0) == 0x80;
}

// How many of the first bytes are whole, valid characters.
size_t em_utf8_valid_bytes(em_string text);

// The error names the offset of the first bad byte.
emtri_status em_utf8_check(em_string text, emtri_error *error);

void em_append_code_point(em_buffer *out, int32_t code_point);

// Appends the NFC form of valid UTF-8.
emtri_status em_append_nfc(em_buffer *out, em_string text, emtri_error *error);
