// Splits text into the pieces, mostly words, that no token crosses.
#pragma once

#include "base/error.h"
#include "base/util.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef struct {
    pcre2_code *code;
    pcre2_match_context *limits;
} em_split_pattern;

// Free the pattern even if this fails.
emtri_status em_split_pattern_compile(em_split_pattern *pattern, emtri_error *error);
void em_split_pattern_free(em_split_pattern *pattern);

// Cuts the first piece off valid UTF-8 that is not empty. `match` is the thread's own, and has room for one pair.
emtri_status em_take_piece(const em_split_pattern *pattern, pcre2_match_data *match, em_string *text, em_string *piece,
                           emtri_error *error);
