// Byte-pair encoding of one piece of text.
#pragma once

#include "text/token_list.h"
#include "text/token_table.h"

typedef struct {
    int32_t left, right, result;
} em_merge;

typedef struct {
    const em_token_table *table;
    int32_t byte_tokens[256];
    em_merge *merges; // by rank
    em_id_map ranks;  // by em_pair_key
    // By token: its own bytes have been seen to merge into it, which a vocabulary need not guarantee. Any thread may
    // set a flag, and none ever changes a result.
    _Atomic bool *merges_whole;
} em_bpe;

// One thread's working memory. It starts zeroed.
typedef struct {
    struct em_bpe_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queue_length;
} em_bpe_scratch;

static inline uint64_t em_pair_key(int32_t left, int32_t right) {
    return (uint64_t)left << 32 | (uint64_t)right;
}

// Keeps `table`. Free the result even if this fails.
emtri_status em_bpe_read(em_bpe *bpe, const em_token_table *table, const em_gguf *gguf, emtri_error *error);
void em_bpe_free(em_bpe *bpe);

// Appends the tokens of a piece of 1 to INT32_MAX bytes.
emtri_status em_bpe_encode(const em_bpe *bpe, em_string piece, em_bpe_scratch *scratch, em_token_list *out,
                           emtri_error *error);
void em_bpe_scratch_free(em_bpe_scratch *scratch);
