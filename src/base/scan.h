// Stepping through borrowed text.
#pragma once

#include "base/util.h"

static inline bool em_is_blank(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static inline bool em_string_has_prefix(em_string string, em_string prefix) {
    return string.length >= prefix.length && memcmp(string.data, prefix.data, prefix.length) == 0;
}

// All but the first `count` bytes.
static inline em_string em_string_after(em_string string, size_t count) {
    return (em_string){string.data + count, string.length - count};
}

// Some editors begin a UTF-8 file with a byte order mark.
static inline em_string em_without_bom(em_string text) {
    const em_string bom = em_string_of("\xEF\xBB\xBF");
    return em_string_has_prefix(text, bom) ? em_string_after(text, bom.length) : text;
}
