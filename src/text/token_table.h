// The tokens of a GGUF file: the bytes of each id, and the ordinary token that has given bytes.
#pragma once

#include "format/gguf.h"
#include "text/id_map.h"

enum { EM_NO_TOKEN = EM_NO_ID };

typedef struct {
    int count;
    char *bytes;
    size_t *offsets;      // [count + 1], into `bytes`
    bool *is_added;       // [count]: matched whole in the text, and never made by a merge
    em_id_map ordinary;   // the tokens that are not added, by their bytes
    uint64_t fingerprint; // equal for tables whose ids mean the same
} em_token_table;

// Free the table even if this fails.
emtri_status em_token_table_read(em_token_table *table, const em_gguf *gguf, emtri_error *error);
void em_token_table_free(em_token_table *table);

// Empty for padding, and for an id outside the table.
em_string em_token_text(const em_token_table *table, int32_t token);

// EM_NO_TOKEN if no ordinary token has these bytes.
int32_t em_token_find(const em_token_table *table, em_string bytes);

// Makes that call faster if it comes a little later.
void em_token_prefetch(const em_token_table *table, em_string bytes);

// ---- For the readers of the tokenizer's other parts ----

// A list of strings, of a length that 32-bit ids and ranks can count.
emtri_status em_tokenizer_list(const em_gguf *gguf, const char *key, const em_gguf_value **list, emtri_error *error);

// Files spell each byte as a printable character. This writes the bytes, at most `spelling.length`, and counts them.
size_t em_unspell(em_string spelling, char *out);

#define EM_DAMAGED_TOKENIZER(error, gguf, format, ...)                                                                 \
    EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the tokenizer is damaged (" format "); download or convert the file again",  \
            (gguf)->file.path, __VA_ARGS__)
