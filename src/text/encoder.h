// Turns text into tokens, part by part. Each part says whether it may hold added tokens. All the text between two
// such tokens is encoded as one, so the parts' borders leave no trace in the result.
#pragma once

#include "base/buffer.h"
#include "text/tokenizer.h"

// Start with `tokenizer` and `error` set and the rest zeroed, and always finish, which reports the first failure.
typedef struct {
    const em_tokenizer *tokenizer;
    emtri_error *error;
    emtri_status status;
    em_token_list tokens;
    em_buffer pending, normalised; // the text since the last token
    pcre2_match_data *match;
    em_bpe_scratch scratch;
} em_encoder;

// Both take valid UTF-8. Only the second recognises added tokens, and only those that lie wholly in its text.
void em_encode_plain(em_encoder *encoder, em_string text);
void em_encode_marked(em_encoder *encoder, em_string text);

void em_encode_token(em_encoder *encoder, int32_t token);

// Frees the encoder's memory. On success the caller frees `*tokens`, which is NULL if there are none.
emtri_status em_encoder_finish(em_encoder *encoder, int32_t **tokens, int *count);
