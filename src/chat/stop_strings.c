// Knuth, Morris and Pratt's search, once for each string.
#include "chat/stop_strings.h"

#include "text/unicode.h"

#include <stdlib.h>

enum { MAX_STOP_STRINGS = 256, MAX_STOP_BYTES = 4096 };

typedef struct em_stop_string {
    char *text;
    size_t length;
    size_t *fallback; // [length + 1]: for each count of matched bytes, the next smaller one that also matches
    size_t matched;
} stop_string;

static size_t advance(const stop_string *stop, size_t matched, char byte) {
    while (matched > 0 && stop->text[matched] != byte)
        matched = stop->fallback[matched];
    return matched + (stop->text[matched] == byte);
}

static emtri_status prepare(stop_string *stop, const char *text, int index, emtri_error *error) {
    const size_t length = strlen(text);
    if (length > MAX_STOP_BYTES || em_utf8_valid_bytes(em_string_of(text)) < length)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "stop string %d must be UTF-8 of at most %d bytes", index,
                       MAX_STOP_BYTES);
    *stop = (stop_string){.text = strdup(text), .length = length, .fallback = calloc(length + 1, sizeof(size_t))};
    if (!stop->text || !stop->fallback)
        return EM_OUT_OF_MEMORY(error);
    for (size_t matched = 1; matched < length; matched++)
        stop->fallback[matched + 1] = advance(stop, stop->fallback[matched], text[matched]);
    return EMTRI_OK;
}

emtri_status em_stop_strings_set(em_stop_strings *stops, const char *const *strings, int count, emtri_error *error) {
    if (count < 0 || count > MAX_STOP_STRINGS)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "there may be 0 to %d stop strings, not %d", MAX_STOP_STRINGS,
                       count);
    if (count == 0)
        return EMTRI_OK;
    stops->strings = calloc(count, sizeof *stops->strings);
    if (!stops->strings)
        return EM_OUT_OF_MEMORY(error);
    stops->count = count;
    for (int i = 0; i < count; i++) {
        if (!strings || !strings[i])
            return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "stop string %d is missing", i);
        EM_TRY(prepare(&stops->strings[i], strings[i], i, error));
    }
    return EMTRI_OK;
}

void em_stop_strings_free(em_stop_strings *stops) {
    for (int i = 0; i < stops->count; i++) {
        free(stops->strings[i].text);
        free(stops->strings[i].fallback);
    }
    free(stops->strings);
    em_buffer_free(&stops->passed);
    *stops = (em_stop_strings){0};
}

// Leaves in `held` the longest match, or the longest whole one if any is whole.
static void take_byte(em_stop_strings *stops, char byte) {
    stops->held.length = 0;
    for (int i = 0; i < stops->count; i++) {
        stop_string *stop = &stops->strings[i];
        if (stop->length == 0)
            continue;
        stop->matched = advance(stop, stop->matched, byte);
        const bool is_whole = stop->matched == stop->length;
        if (is_whole == stops->stopped ? stop->matched > stops->held.length : is_whole) {
            stops->held = (em_string){stop->text, stop->matched};
            stops->stopped = is_whole;
            stops->stopped_by = i;
        }
    }
}

em_string em_stop_strings_push(em_stop_strings *stops, em_string text) {
    const em_string earlier = stops->held;
    size_t taken = 0;
    while (taken < text.length && !stops->stopped)
        take_byte(stops, text.data[taken++]);
    const size_t passing = earlier.length + taken - stops->held.length;
    const size_t passing_earlier = EM_MIN(passing, earlier.length);
    em_buffer_clear(&stops->passed);
    em_buffer_append(&stops->passed, (em_string){earlier.data, passing_earlier});
    em_buffer_append(&stops->passed, (em_string){text.data, passing - passing_earlier});
    return stops->passed.failed ? em_string_of("") : em_buffer_string(&stops->passed);
}

em_string em_stop_strings_release(em_stop_strings *stops) {
    if (stops->stopped || stops->passed.failed || stops->held.length == 0)
        return em_string_of("");
    const em_string held = stops->held;
    stops->held.length = 0;
    for (int i = 0; i < stops->count; i++)
        stops->strings[i].matched = 0;
    return held;
}
