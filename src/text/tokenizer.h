// The tokenizer of a GGUF file. Once read, any thread may use it; text/encoder.h turns text into its tokens.
#pragma once

#include "text/bpe.h"
#include "text/pieces.h"

typedef struct {
    em_string text;
    int32_t token;
} em_added_token;

typedef struct {
    em_token_table table;
    em_bpe bpe;
    em_added_token *added; // by first byte, and then the longest first
    int added_starts[257]; // by first byte, into `added`
    em_split_pattern pattern;
} em_tokenizer;

// Keeps nothing of `gguf`. `tokenizer` starts zeroed and must not move. Free it even if this fails.
emtri_status em_tokenizer_read(em_tokenizer *tokenizer, const em_gguf *gguf, emtri_error *error);
void em_tokenizer_free(em_tokenizer *tokenizer);

// The longest added token that `text`, which is not empty, begins with, or NULL.
const em_added_token *em_added_token_at(const em_tokenizer *tokenizer, em_string text);

// The added token that is exactly `text`, which is not empty, or EM_NO_TOKEN.
int32_t em_added_token_id(const em_tokenizer *tokenizer, em_string text);
