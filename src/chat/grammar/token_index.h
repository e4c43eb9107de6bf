// The inside of a token index. Most tokens are plain characters, which free text takes all at once; only the others,
// and the tokens in a place with few choices, are tried byte by byte along a trie.
#pragma once

#include "chat/grammar/constraint.h"
#include "chat/grammar/list.h"

// A longer token is never drawn inside a call or a formatted answer.
enum { EM_MAX_TOKEN_BYTES = 255 };

// In preorder: a node's children follow it, up to its `end`.
typedef struct {
    int32_t token; // or EM_NO_TOKEN
    int32_t end;
    uint8_t byte;
} em_trie_node;

typedef EM_LIST(em_trie_node) em_trie;

typedef enum {
    EM_FREE_JSON_STRING,
    EM_FREE_ELEMENT_TEXT,
    EM_FREE_TAG_START, // the first character of an element's name
    EM_FREE_TAG_NAME,
    EM_FREE_TEXT_KINDS,
} em_free_text;

typedef struct {
    // A bit for each token of characters that are not special in this kind of text. Its last character may be cut.
    uint64_t *plain;
    em_trie others; // those of the rest that this kind of text could ever take
} em_token_split;

struct em_token_index {
    const em_token_table *table;
    int32_t turn_end, think_start, think_end, tag_prefix; // or EM_NO_TOKEN
    em_trie text_tokens;                                  // all but the control tokens
    em_token_split splits[EM_FREE_TEXT_KINDS];
    uint8_t *characters; // by token
    int most_characters;
    em_ids forgeries; // tokens that hold a marker's text and are not the marker
    size_t mask_words;
};

// The nodes of the text tokens that begin with `prefix`, which is not empty.
em_span em_tokens_beginning_with(const em_token_index *index, em_string prefix);

static inline void em_set_bit(uint64_t *bits, int32_t token) {
    bits[token / 64] |= (uint64_t)1 << token % 64;
}
