// Renders a conversation in the prompt format of MiniMax-M3 or M3.1-Flash.
#pragma once

#include "chat/turn_memory.h"

// The marker that ends the generation prompt, or "" if the model decides whether to think.
const char *em_thinking_marker(emtri_thinking thinking);

typedef struct {
    int32_t *tokens; // the caller frees them
    int count;
    XXH128_hash_t history; // with a memory: under which to remember the reply
} em_prompt;

// The prompt that a reply follows, whatever `add_generation_prompt` says. Turns that `memory`, which may be NULL,
// recalls get the tokens that they were generated as. Media are refused.
emtri_status em_reply_prompt(em_prompt *prompt, const emtri_vocabulary *vocabulary,
                             const emtri_conversation *conversation, em_turn_memory *memory, emtri_error *error);
