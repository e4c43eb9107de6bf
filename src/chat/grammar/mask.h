// From a cursor to the logits of the tokens that may not follow it.
#pragma once

#include "chat/grammar/cursor.h"

// The symbol of a marker's token, or 0.
int em_marker_symbol(const em_token_index *index, int32_t token);

// `allowed` is scratch of `index->mask_words`. The matcher's output must have room for a token.
// False if no token is left.
bool em_mask_logits(em_matcher *matcher, const em_cursor *cursor, const em_token_index *index, uint64_t *allowed,
                    float *logits, int vocabulary);
