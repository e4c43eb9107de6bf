// Ends a stream of text at the first of some strings, holding back what may yet become one. Time is linear in the text.
#pragma once

#include "base/buffer.h"

// Starts zeroed.
typedef struct {
    struct em_stop_string *strings;
    int count;
    em_string held;   // the text's end, which begins one of the strings
    em_buffer passed; // what the latest call let through
    bool stopped;
    int stopped_by;
} em_stop_strings;

// Copies the strings. An empty one never stops anything. Free `stops` even if this fails.
emtri_status em_stop_strings_set(em_stop_strings *stops, const char *const *strings, int count, emtri_error *error);
void em_stop_strings_free(em_stop_strings *stops);

// Both give the text that is now known to come before any stop, valid until the next call. Once `passed` has
// failed they give none.
em_string em_stop_strings_push(em_stop_strings *stops, em_string text);
// For when the text is over or broken off: a later push starts afresh.
em_string em_stop_strings_release(em_stop_strings *stops);
