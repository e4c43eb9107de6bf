// Checking UTF-8 and normalising it.
#pragma once

#include "base/buffer.h"

// U+FFFD.
#define EM_REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

// How many of the first bytes are whole, valid characters.
size_t em_utf8_valid_bytes(em_string text);

// The error names the offset of the first bad byte.
emtri_status em_utf8_check(em_string text, emtri_error *error);

// Appends the NFC form of valid UTF-8.
emtri_status em_append_nfc(em_buffer *out, em_string text, emtri_error *error);
