// Trimming and comparing borrowed text.
#pragma once

#include "base/scan.h"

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

static inline bool em_strings_equal(em_string a, em_string b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}
