// Sorted sets of fixed texts: the values of an enum, the names of an object's members, the names of tools.
#pragma once

#include "chat/grammar/list.h"

typedef struct {
    em_string text; // as it is written
    int rule;       // of a member's value, or of a tool's arguments
    bool is_required;
} em_word;

int em_compare_bytes(em_string one, em_string other);
void em_sort_words(em_word *words, em_span set);

// Those of the set that begin with `prefix`.
em_span em_words_beginning_with(const em_word *words, em_span set, em_string prefix);
bool em_has_word_beginning_with(const em_word *words, em_span set, em_string prefix);
// NULL if the set lacks it.
const em_word *em_find_word(const em_word *words, em_span set, em_string text);

static inline bool em_holds(em_string text, const char *marker) {
    return memmem(text.data, text.length, marker, strlen(marker)) != NULL;
}

// Each counts from its first byte.
size_t em_count_characters(em_string text);

// The bytes that the name of an element may hold, and begin with.
static inline bool em_may_be_in_tag(uint8_t byte) {
    return byte >= ' ' && byte != '>';
}

static inline bool em_may_begin_tag(uint8_t byte) {
    return em_may_be_in_tag(byte) && byte != ' ' && byte != '/';
}

// A tag that begins so would open a call.
#define EM_INVOKE "invoke name="

// Whether a tool, and an element, of this name is read back as one.
bool em_fits_in_tag(em_string name);
bool em_is_element_name(em_string name);
