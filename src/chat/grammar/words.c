#include "chat/grammar/words.h"

#include "base/scan.h"

#include <stdlib.h>

enum { MAX_NAME_BYTES = 4000 }; // the parser takes a longer tag for text

int em_compare_bytes(em_string one, em_string other) {
    const int order = memcmp(one.data, other.data, EM_MIN(one.length, other.length));
    return order != 0 ? order : (one.length > other.length) - (one.length < other.length);
}

static int compare_words(const void *one, const void *other) {
    return em_compare_bytes(((const em_word *)one)->text, ((const em_word *)other)->text);
}

void em_sort_words(em_word *words, em_span set) {
    if (set.count > 0)
        qsort(words + set.first, (size_t)set.count, sizeof *words, compare_words);
}

// The first word whose start, as long as `prefix`, compares with it as `least_order` or more.
static int bisect(const em_word *words, em_span set, em_string prefix, int least_order) {
    int low = set.first;
    int high = em_span_end(set);
    while (low < high) {
        const int middle = low + (high - low) / 2;
        const em_string start = {words[middle].text.data, EM_MIN(words[middle].text.length, prefix.length)};
        if (em_compare_bytes(start, prefix) < least_order)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

em_span em_words_beginning_with(const em_word *words, em_span set, em_string prefix) {
    const int first = bisect(words, set, prefix, 0);
    return em_span_between(first, bisect(words, em_span_between(first, em_span_end(set)), prefix, 1));
}

bool em_has_word_beginning_with(const em_word *words, em_span set, em_string prefix) {
    const int first = bisect(words, set, prefix, 0);
    return first < em_span_end(set) && em_string_has_prefix(words[first].text, prefix);
}

const em_word *em_find_word(const em_word *words, em_span set, em_string text) {
    const int first = bisect(words, set, text, 0);
    return first < em_span_end(set) && em_compare_bytes(words[first].text, text) == 0 ? &words[first] : NULL;
}

size_t em_count_characters(em_string text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

bool em_fits_in_tag(em_string name) {
    for (size_t i = 0; i < name.length; i++)
        if (!em_may_be_in_tag((uint8_t)name.data[i]))
            return false;
    return name.length > 0 && name.length <= MAX_NAME_BYTES;
}

bool em_is_element_name(em_string name) {
    return em_fits_in_tag(name) && em_may_begin_tag((uint8_t)name.data[0]) &&
           !em_string_has_prefix(name, em_string_of(EM_INVOKE));
}
