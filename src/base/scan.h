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

static inline em_string em_trim_start(em_string text) {
    while (text.length > 0 && em_is_blank(text.data[0]))
        text = em_string_after(text, 1);
    return text;
}

static inline em_string em_trim(em_string text) {
    while (text.length > 0 && em_is_blank(text.data[text.length - 1]))
        text.length--;
    return em_trim_start(text);
}

// Some editors begin a UTF-8 file with a byte order mark.
static inline em_string em_without_bom(em_string text) {
    const em_string bom = em_string_of("\xEF\xBB\xBF");
    return em_string_has_prefix(text, bom) ? em_string_after(text, bom.length) : text;
}
