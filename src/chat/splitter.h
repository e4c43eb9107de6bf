// The reply parser's first stage. It splits bytes into reasoning, the answer, and the prefixes of tags, in whole
// characters. However the bytes are cut, the joined pieces are the same. It allocates nothing.
#pragma once

#include "base/util.h"

typedef enum {
    EM_SPLIT_BEFORE_TEXT,      // thinking markers are obeyed and dropped
    EM_SPLIT_BEFORE_REASONING, // the same, just after an opener
    EM_SPLIT_REASONING,        // until the closer or a tool call
    EM_SPLIT_TEXT,             // only the prefix of a tag is a marker
    EM_SPLIT_RAW,              // nothing is
} em_split_state;

typedef enum { EM_PIECE_REASONING, EM_PIECE_ANSWER, EM_PIECE_TAG_PREFIX } em_piece_kind;

// Start with the first three set and the rest zeroed.
typedef struct {
    void (*emit)(void *user, em_piece_kind kind, em_string text);
    void *user;
    em_split_state state;
    char held[16]; // what may yet become a marker or a character
    size_t held_bytes;
    char ready[256]; // the next piece
    size_t ready_bytes;
} em_splitter;

// Only how the prompt ends says whether the reasoning is open.
em_split_state em_split_state_after(em_string prompt_end);

// Bytes that are no UTF-8 come out as U+FFFD.
void em_splitter_push(em_splitter *splitter, em_string bytes);
// Releases what was held back.
void em_splitter_finish(em_splitter *splitter);

bool em_splitter_in_reasoning(const em_splitter *splitter);
// Whether `bytes` are a marker that would count now.
bool em_splitter_obeys(const em_splitter *splitter, em_string bytes);
