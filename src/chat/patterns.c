#include "chat/patterns.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_MATCH_STEPS = 10000 };

typedef struct em_pattern {
    pcre2_code *code; // NULL if it does not compile
} pattern;

// NULL if memory runs out.
static const pattern *add_pattern(em_patterns *patterns, em_string text) {
    pattern *items = em_grow(patterns->items, &patterns->capacity, patterns->count + 1, sizeof *items);
    if (!items)
        return NULL;
    patterns->items = items;
    // The last two read \uXXXX and $ as JavaScript does.
    const uint32_t options = PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY;
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)text.data, text.length, options, &problem, &offset, NULL);
    if (!code && problem == PCRE2_ERROR_HEAP_FAILED)
        return NULL;
    const size_t index = patterns->count++;
    items[index].code = code;
    if (!patterns->index_by_text)
        patterns->index_by_text = json_object();
    json_t *number = json_integer((json_int_t)index);
    const bool is_stored = json_object_setn_new_nocheck(patterns->index_by_text, text.data, text.length, number) == 0;
    return is_stored ? &items[index] : NULL;
}

static int match(const pcre2_code *code, em_string name) {
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    if (data && limits) {
        pcre2_set_match_limit(limits, MAX_MATCH_STEPS);
        result = pcre2_match(code, (PCRE2_SPTR)name.data, name.length, 0, 0, data, limits);
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(data);
    return result;
}

bool em_pattern_matches(em_patterns *patterns, em_string text, em_string name, bool *failed) {
    const json_t *index = json_object_getn(patterns->index_by_text, text.data, text.length);
    const pattern *known = index ? &patterns->items[json_integer_value(index)] : add_pattern(patterns, text);
    const int result = known && known->code ? match(known->code, name) : PCRE2_ERROR_NOMATCH;
    *failed |= !known || result == PCRE2_ERROR_NOMEMORY;
    return result >= 0;
}

void em_patterns_free(em_patterns *patterns) {
    for (size_t i = 0; i < patterns->count; i++)
        pcre2_code_free(patterns->items[i].code);
    free(patterns->items);
    json_decref(patterns->index_by_text);
}
