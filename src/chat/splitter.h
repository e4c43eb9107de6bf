// Splits the bytes of a reply into reasoning and text as they come. However the bytes are cut, the joined events are
// the same. It allocates nothing.
#pragma once

#include "base/util.h"
#include "emtri.h"

typedef enum {
    EM_SPLIT_BEFORE_TEXT,      // thinking markers are obeyed and dropped
    EM_SPLIT_BEFORE_REASONING, // the same, just after an opener
    EM_SPLIT_REASONING,        // until the closer or a tool call
    EM_SPLIT_TEXT,             // everything is text, tool calls included
} em_split_state;

typedef struct {
    void (*emit)(void *user, const emtri_event *event);
    void *user;
    em_split_state state;
    char held[16]; // what may yet become a marker or a character
    size_t held_bytes;
    char ready[256]; // the next event
    size_t ready_bytes;
} em_splitter;

// `prompt_end` is how the prompt ends: only that says whether the reasoning is open.
em_splitter em_splitter_start(em_string prompt_end, void (*emit)(void *user, const emtri_event *event), void *user);

// Bytes that are no UTF-8 come out as U+FFFD.
void em_splitter_push(em_splitter *splitter, em_string bytes);
// Releases what was held back.
void em_splitter_finish(em_splitter *splitter);

bool em_splitter_in_reasoning(const em_splitter *splitter);
