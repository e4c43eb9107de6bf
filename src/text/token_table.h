// The tokens of a GGUF file: the bytes of each id, and the ordinary token that has given bytes.
#pragma once

#include "format/gguf.h"

enum { EM_NO_TOKEN = -1 };

typedef struct {
    int count;
    char *bytes;
    size_t *offsets; // [count + 1], into `bytes`
    bool *is_added;  // [count]: matched whole in the text, and never made by a merge
    int32_t *slots;  // a hash table of the ordinary tokens
    size_t slot_mask;
    uint64_t fingerprint; // equal for tables whose ids mean the same
} em_token_table;

// Free the table even if this fails.
emtri_status em_token_table_read(em_token_table *table, const em_gguf *gguf, emtri_error *error);
void em_token_table_free(em_token_table *table);

// Empty for padding, and for an id outside the table.
em_string em_token_text(const em_token_table *table, int32_t token);

// EM_NO_TOKEN if no ordinary token has these bytes.
int32_t em_token_find(const em_token_table *table, em_string bytes);

// ---- For the readers of the tokenizer's other parts ----

// A list of strings, of a length that 32-bit ids and ranks can count.
emtri_status em_tokenizer_list(const em_gguf *gguf, const char *key, const em_gguf_value **list, emtri_error *error);

// Files spell each byte as a printable character. This writes the bytes, at most `spelling.length`, and counts them.
size_t em_unspell(em_string spelling, char *out);

// The slots of a hash table for `count` entries, all -1, or NULL if memory runs out.
int32_t *em_hash_slots(size_t count, size_t *mask);

#define EM_DAMAGED_TOKENIZER(error, gguf, format, ...)                                                                 \
    EM_FAIL(error, EMTRI_ERROR_FILE, "%s: the tokenizer is damaged (" format "); download or convert the file again",  \
            (gguf)->file.path, __VA_ARGS__)
